"""The workers of `kassay check`, forked from a process that has imported the library, which saves seconds a check."""

import os

from entries import entries_of

import kassay
from kassay.workflows.check import service as file_service

Service = file_service.Service


def preload() -> None:
    file_service.preload()
    with kassay.emulate():
        entries_of(os.environ["TRIAL_LIBRARY"])
