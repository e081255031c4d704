import types

import pytest

from unscathed.execution.backends.on_ray import own_cluster


@pytest.mark.parametrize(("visible", "expected"), [(None, 4), ("0,2", 2)])
def test_each_node_of_our_own_ray_is_given_the_gpus(monkeypatch, visible, expected):
    gpus = pytest.importorskip("ray._private.accelerators").NvidiaGPUAcceleratorManager
    monkeypatch.setattr(gpus, "get_current_node_num_accelerators", lambda: 4)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    given = []

    def add_node(num_gpus, **options):
        given.append(num_gpus)
        return types.SimpleNamespace(node_id=str(len(given)))

    cluster = types.SimpleNamespace(add_node=add_node, address="")
    monkeypatch.setattr(own_cluster, "empty_cluster", lambda asks_for_token: cluster)
    own_cluster.OwnCluster()
    assert given == [expected, expected]
