from unscathed.profiler.laps import LapTimer


def test_time_goes_to_the_stage_entered_last_and_is_drained_once():
    timer = LapTimer(clock=iter([0.0, 1.0, 3.0, 7.0, 15.0]).__next__)
    for stage in ("forward", "backward", "forward", "update"):
        timer.enter(stage)
    assert timer.drain() == {"forward": 5.0, "backward": 2.0}
    timer.enter("forward")
    assert timer.drain() == {"update": 8.0}
