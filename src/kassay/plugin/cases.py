"""For a backend of `kassay case`, under the entry point group `kassay.backends`. It does not import torch."""

from kassay.cases.backend import Assignment, Backend, Execution, Task
from kassay.cases.contract import CASE_FILE
from kassay.cases.options import CaseMetric, CaseOptions, Mode
from kassay.cases.precision import precision_figures
from kassay.cases.reading import Fields, read_json, validated
from kassay.cases.steps import Step, StepRun, blaming
from kassay.cases.support import Capability
from kassay.cases.tensors import FLAGS, TensorFile
from kassay.devices.laps import busy_time
from kassay.errors import ContractError
from kassay.results import Finding, Platform, Verdict

__all__ = [
    "CASE_FILE",
    "FLAGS",
    "Assignment",
    "Backend",
    "Capability",
    "CaseMetric",
    "CaseOptions",
    "ContractError",
    "Execution",
    "Fields",
    "Finding",
    "Mode",
    "Platform",
    "Step",
    "StepRun",
    "Task",
    "TensorFile",
    "Verdict",
    "blaming",
    "busy_time",
    "precision_figures",
    "read_json",
    "validated",
]
