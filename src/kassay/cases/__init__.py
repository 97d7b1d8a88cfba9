"""Case contracts: their files, what they support where, and the interface of the backends that run them."""
