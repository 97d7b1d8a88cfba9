ASCEND_PATH = "where a build from source has no CANN"
