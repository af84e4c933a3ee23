"""What `make add` asks a maintainer to check about a new release."""

from matrix import review
from sglang_compat._releases import changes, drafts


def test_the_open_dated_changes_are_listed_and_no_others():
    listed = review.assumed_changes()
    assert f"READS_ROPE_PARAMETERS: {drafts.READS_ROPE_PARAMETERS.what}" in listed
    assert f"CAPTURE_SERVER: {changes.CAPTURE_SERVER.what}" in listed
    assert "Gemma3 with eagle3, dflash, dspark: gives the draft wrong states" in listed
    assert not [line for line in listed if line.startswith(("POSITIONS_ARE_TOO_HIGH", "Gemma4"))]
