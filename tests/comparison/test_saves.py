"""Which file events make one save."""

from types import SimpleNamespace

from unscathed.comparison.history.inferred.processes import FileEvent, ProcessRecord, Update
from unscathed.comparison.history.inferred.saves import saves_of


def test_a_save_in_the_background_stays_one_though_an_update_comes_before_its_rename():
    process = ProcessRecord(0, 0, updates=[Update(t, {}, {}, None) for t in range(1, 7)])
    for began in (2.5, 4.5):
        process.files += [
            FileEvent(began, "write", "last.tmp", 0, None, 0),
            FileEvent(began + 1, "rename", "last.pt", 0, None, 0, source="last.tmp"),
        ]
    saves = saves_of(SimpleNamespace(processes=[process]), {process.place: process})
    assert [(save.position, len(save.events)) for save in saves] == [(2, 2), (4, 2)]
