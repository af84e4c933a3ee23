"""The keys that count a draft's tokens, under the names of every release."""

import sglang_compat as sc
from sglang_compat._releases import fields as table
from tests.drafts import serving, toys


def test_an_engines_reply_has_each_count_under_all_of_its_names():
    release = sc.get_release()
    rows = [row for row in table.RENAMED_KEYS if row[0].name.startswith("spec_")]
    with serving.engine(serving.options(toys.target(), toys.eagle3())) as engine:
        meta = serving.generate(engine, toys.prompts())[0]["meta_info"]
    for row in rows:
        values = [meta.get(key.name) for key in row]
        assert values == [values[0]] * len(row)
        assert bool(values[0]) == any(release.has(key.sent) for key in row)
    if "spec_draft_token_num" in meta:
        assert meta["spec_draft_token_num"] == serving.STEPS * meta["spec_verify_ct"]
        assert meta["spec_accept_token_num"] == meta["spec_draft_token_num"]  # it is always right
