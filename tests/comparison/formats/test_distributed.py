"""Checkpoints that real ranks wrote."""

import pickle
import shutil

import pytest
import torch

from support.save_sharded import megatron_state, state
from support.tensor_files import failures, held, refused, saved
from unscathed.comparison import compare_dumps
from unscathed.comparison.formats.manifest import manifest_lines
from unscathed.comparison.sides.reading import digest_side

TENSORS_ONLY = ["safetensors", "hugging_face", "consolidated"]
BY_EACH_RANK = ["dtensor", "sharded_tensor"]


@pytest.fixture
def copy_of(sharded, tmp_path):
    return lambda kind: shutil.copytree(sharded[4] / kind, tmp_path / kind)


@pytest.mark.parametrize("kind", ["dcp", "zstd", *TENSORS_ONLY, *BY_EACH_RANK, "megatron"])
def test_two_ranks_save_what_four_do(sharded, kind):
    report = compare_dumps(sharded[2] / kind, sharded[4] / kind)
    assert report
    # Each rank's file of DTensors has its own copy of the plain values.
    assert len(report.warnings) == (kind in BY_EACH_RANK)


@pytest.mark.parametrize("ranks", [2, 4])
@pytest.mark.parametrize("kind", ["dcp", "zstd", *TENSORS_ONLY, *BY_EACH_RANK])
def test_the_shards_make_up_the_state_that_was_saved(sharded, tmp_path, kind, ranks):
    whole = {"model": state()["model"]} if kind in TENSORS_ONLY else state()
    assert compare_dumps(sharded[ranks] / kind, saved(tmp_path / "a.pt", whole))
    whole["model"]["grid"][7, 11] += 1
    (found,) = compare_dumps(sharded[ranks] / kind, whole).failures
    assert (found.name, found.mismatched, found.worst_index) == ("model.grid", 1, (7, 11))


def test_megatron_s_stacked_layers_pair_with_single_ones(sharded):
    whole = megatron_state()
    assert compare_dumps(sharded[4] / "megatron", whole, exclude="rng_state.*")
    whole["decoder.layers.2.w"] *= 2
    whole["iteration"] += 1
    assert failures(sharded[4] / "megatron", whole, exclude="rng_state.*") == {
        "decoder.layers.2.w": "different",
        "iteration": "different",
    }


def test_megatron_s_objects_are_read_for_each_shard(sharded):
    found = held(sharded[2] / "megatron")
    assert [found[f"rng_state.seed@shard={n}/2"] for n in (0, 1)] == ["0", "1"]


@pytest.mark.parametrize(
    ("kind", "name", "cause"),
    [
        ("dcp", "__2_0.distcp", "names the shard __2_0.distcp, which is absent"),
        ("dcp", ".metadata", "has .distcp files but no .metadata"),
        ("megatron", "common.pt", "common.pt, which is absent"),
    ],
)
def test_an_absent_file_is_named(copy_of, kind, name, cause):
    ((folder := copy_of(kind)) / name).unlink()
    refused(folder, cause)


@pytest.mark.parametrize("name", ["__1_0.distcp", ".metadata"])
def test_a_cut_file_is_named(copy_of, name):
    path = copy_of("dcp") / name
    path.write_bytes(path.read_bytes()[:-10])
    refused(path.parent, "is cut", naming=path)


def test_chunks_that_leave_a_gap_are_refused(copy_of):
    path = copy_of("dcp") / ".metadata"
    metadata = pickle.loads(path.read_bytes())
    del metadata.state_dict_metadata["model.rows"].chunks[1]
    path.write_bytes(pickle.dumps(metadata))
    refused(path.parent, "does not describe all of model.rows")


def test_one_file_of_a_checkpoint_is_not_taken_for_all(sharded):
    refused(sharded[2] / "dcp/__0_0.distcp", "Give the folder that holds it")
    one_rank = min((sharded[2] / "dtensor").iterdir())
    assert "one rank's DTensor shards" in compare_dumps(one_rank, one_rank).warnings[0]


def test_an_absent_rank_of_dtensors_fails_even_against_itself(copy_of):
    folder = copy_of("dtensor")
    max(folder.iterdir()).unlink()
    found = compare_dumps(folder, folder).failures
    assert len(found) == len(state()["model"])
    assert all("incomplete shards" in tensor.detail for tensor in found)


def test_a_replica_of_a_dtensor_that_disagrees_fails(copy_of):
    path = max(copy_of("dtensor").iterdir())
    same = state()["model"]["same"]
    old, new = (x.view(torch.uint8).numpy().tobytes() for x in (same, same * 2))
    path.write_bytes(path.read_bytes().replace(old, new))
    (found,) = compare_dumps(state(), path.parent).failures
    assert "replicas disagree in the target: ranks 0 and 3" in found.detail


@pytest.mark.parametrize("kind", ["sharded_tensor", "hugging_face"])
def test_an_absent_rank_of_other_shards_fails_even_against_itself(copy_of, kind):
    folder = copy_of(kind)
    min(folder.iterdir()).unlink()
    found = {tensor.name: tensor.detail for tensor in compare_dumps(folder, folder).failures}
    assert "incomplete shards" in found["model.rows"]


def test_shards_that_disagree_with_their_consolidated_file_fail(copy_of):
    path = min((copy_of("consolidated") / "sharded").iterdir())
    row = state()["model"]["rows"][0]
    path.write_bytes(path.read_bytes().replace(row.numpy().tobytes(), (-row).numpy().tobytes()))
    (found,) = compare_dumps({"model": state()["model"]}, path.parents[1]).failures
    assert "the consolidated file and its shards" in found.detail


def test_a_shard_that_an_earlier_save_left_is_a_file_on_one_side_only(sharded, copy_of):
    folder = copy_of("dcp")
    (folder / "__4_0.distcp").touch()
    assert compare_dumps(sharded[4] / "dcp", folder)
    shutil.copy(folder / "__0_0.distcp", folder / "__4_0.distcp")
    assert list(failures(sharded[4] / "dcp", folder)) == ["__4_0.distcp"]


def renamed(folder, name):
    for rank, path in enumerate(sorted(folder.iterdir())):
        path.rename(folder / name.format(rank))
    return folder


@pytest.mark.parametrize("name", ["shard{}_step1.pt", "step2_{}_v3.pt", "rank{}_epoch0.pt"])
def test_the_rank_is_the_number_that_fits_every_file(copy_of, name):
    assert compare_dumps(renamed(copy_of("dtensor"), name), state())


def test_a_rank_s_absent_file_is_missing_even_if_the_others_hold_every_shard(sharded, tmp_path):
    for side in "ab":
        renamed(shutil.copytree(sharded[2] / "dtensor", tmp_path / side), "s_{}_of_3.pt")
    # A third rank holds no shard of the others' tensors.
    third = torch.load(tmp_path / "a/s_0_of_3.pt", weights_only=False)
    alone = third["model"]["same"]
    alone.device_mesh._rank = 2
    torch.save({"step": 7, "alone": alone}, tmp_path / "a/s_2_of_3.pt")
    report = compare_dumps(tmp_path / "a", tmp_path / "b", exclude="alone")
    assert [(t.name, t.status) for t in report.failures] == [("step@rank=2/3", "missing_in_target")]
    assert "files of s from 2 of 3 ranks" in report.warnings[0]


def test_a_manifest_of_stacked_layers_pairs_with_single_ones(sharded, tmp_path):
    manifest, whole = tmp_path / "m.json", megatron_state()
    manifest.write_text("\n".join(manifest_lines(digest_side(str(sharded[4] / "megatron")))))
    assert compare_dumps(manifest, sharded[2] / "megatron")
    assert compare_dumps(manifest, whole, exclude="rng_state.*")
    whole["decoder.layers.2.w"] *= 2
    assert failures(whole, manifest, exclude="rng_state.*") == {"decoder.layers.w": "different"}
    del whole["decoder.layers.3.w"]
    assert failures(whole, manifest, exclude="rng_state.*") == {
        "decoder.layers.w": "shape_mismatch"
    }
