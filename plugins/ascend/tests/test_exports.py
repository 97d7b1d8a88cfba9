import pytest

from kassay_ascend.exports import ExportError, busy_us, launch_times, read_export, read_folder

pytestmark = pytest.mark.host

DETAILS = '''\
Step Id,Name,Type,Accelerator Core,Start Time(us),Duration(us),Wait Time(us),Input Shapes
1,second,Add,AI_VECTOR_CORE,"1700000000000010.001\t",2.5,0,"""4,8;4,8"""
1,first,MatMul,MIX_AIC,"1700000000000000.002\t",10,0,"""4,8;8,8"""
'''
SUMMARY = """\
Device_id,Op Name,OP Type,Task Type,Task Start Time(us),Task Duration(us)
0,only,Add,AI_CORE,1700000000000000.5\t,7
"""
TASKS = """\
Device_id,kernel_name,kernel_type,stream_id,task_id,task_time(us),task_start(us),task_stop(us)
0,N/A,PROFILING_ENABLE,1,0,N/A,N/A,N/A
0,k,AIV_SQE,2,1,50,100\t,150\t
0,k,AIV_SQE,2,2,3,200\t,203\t
0,N/A,EVENT_WAIT,2,3,40,210\t,250\t
0,k,AIV_SQE,2,4,4,300\t,304\t
"""


def read(folder, text, **options):
    (folder / "e.csv").write_text(text, **options)
    return read_export(folder / "e.csv")


@pytest.mark.parametrize("options", [{}, {"encoding": "utf-8-sig", "newline": "\r\n"}])
def test_an_overlap_of_one_nanosecond_survives_a_timestamp_of_19_digits(tmp_path, options):
    tasks = read(tmp_path, DETAILS, **options)
    assert ([task.name for task in tasks], busy_us(tasks)) == (["first", "second"], 12.499)


def test_the_richest_export_is_read(tmp_path):
    for name, text, time in (
        ("task_time_1", TASKS, 57),
        ("op_summary_1", SUMMARY, 7),
        ("kernel_details", DETAILS, 12.499),
    ):
        (tmp_path / f"{name}.csv").write_text(text)
        assert busy_us(read_folder(tmp_path)) == time


def test_warmups_are_removed_or_else_there_is_no_time(tmp_path):
    tasks = read(tmp_path, TASKS)
    assert launch_times(tasks, 1, 2) == (3, 4)
    with pytest.raises(ExportError, match="3 tasks are not 4 launches"):
        launch_times(tasks, 1, 3)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("1700000000000000.5", "1.7E+15", "e.csv:2"),
        ("AI_CORE", "", "is no task"),
        (",7", ",N/A", "'N/A'"),
        (",7", ",7,5", "7 cells"),
        (",7", "", "5 cells"),
        ("Duration(us)", "Duration(ms)", "no header"),
    ],
)
def test_what_could_be_misread_is_refused(tmp_path, old, new, words):
    with pytest.raises(ExportError, match=words):
        read(tmp_path, SUMMARY.replace(old, new))
