"""What is sent to SGLang and read from it: bodies, replies, updates, parsed flags and drafts."""

import json

import pytest

ENGINE = "import sglang\nengine = sglang.Engine(model_path='m')\n"
LORA = "/load_lora_adapter_from_tensors"
PARSER = "from sglang.srt.server_args import ServerArgs\nServerArgs.add_cli_args(parser)\n"
COMPUTED = (
    "options = {}\nfor ours, theirs in NAMES:\n    options[theirs] = ours\nsglang.Engine(**options)"
)


def judged(check, code, release, *options):
    report = check({"a.py": f"import sglang\n{code}"}, *options, release=release)
    return [(f["severity"], f"{f['message']} {f['replacement']}") for f in report["findings"]]


@pytest.mark.parametrize(
    ("code", "release", "severity", "said"),
    [
        (f"body = {{'serialized_tensors': t}}\npost(f'{{url}}{LORA}', json=body)", "0.5.17", "error", "Send serialized_named_tensors"),
        (f"url = base + '{LORA}'\nbody = dict(lora_name=n)\nbody['serialized_tensors'] = t\npost(url, body)", "0.5.17", "error", "serialized_tensors"),
        (f"self._make_request('{LORA[1:]}', {{'serialized_named_tensors': t}})", "0.5.16", "error", "Send serialized_tensors"),
        ("post(f'{url}/generate', json={'text': t, 'label': 'a'})", "0.5.9", "warning", "It exists on 0.5.2."),
        ("post(f'{url}/generate', json={'sampling_params': {'max_tokens': 8}})", "0.5.9", "error", "max_new_tokens?"),
        ("p = {'sampling_seed': 1}\npost(f'{url}/generate', json=dict(sampling_params=p))", "0.5.1", "error", "It exists on 0.5.3"),
        (f"{ENGINE}engine.generate(input_ids=ids, sampling_params={{'max_tokens': 8}})", "0.5.12", "error", "max_new_tokens?"),
        (f"{ENGINE}engine.async_generate('a', {{'temprature': 1}})", "0.5.12", "error", "temperature?"),
        (f"{ENGINE}p = {{'max_tokens': 8}}\nconvert(p)\nengine.generate('a', p)", "0.5.12", "warning", "max_tokens"),
        ("model.generate(sampling_params={'max_tokens': 8})", "0.5.12", "warning", "max_tokens"),
        (f"{ENGINE}engine.generate('a', {{'repetition_penalty': 1.1}})", "0.5.9", "warning", "ignores it"),
        ("def rate(meta_info):\n    return meta_info.get('spec_accept_token_num', 0)", "0.5.12", "warning", "spec_num_correct_drafts"),
        ("reply['meta_info']['total_retractions']", "0.5.12", "warning", "num_retractions"),
        (f"{ENGINE}def push(named):\n    engine.update_weights_from_tensor(named)", "1.0.1", "error", "begin_weight_update"),
        ("def push(self):\n    self.model.update_weights_from_distributed(names)", "0.5.21", "warning", "begin_weight_update"),
        (f"{PARSER}args.sglang_data_parallel_size", "0.5.14", "error", "as sglang_dp_size"),
        (f"{PARSER}args.sglang_dp_size", "0.5.13", "error", "as sglang_data_parallel_size"),
        (f"{PARSER}def size(args):\n    return args.tensor_parallel_size", "0.5.14", "error", "as tp_size"),
        (f"NAMES = [('batch', 'cuda_graph_max_bs')]\n{COMPUTED}", "1.0.1", "warning", "cuda_graph_max_bs"),
        (f"NAMES = {{'batch': 'cuda_graph_max_bs'}}.items()\n{COMPUTED}", "1.0.1", "warning", "cuda_graph_max_bs"),
    ],
)  # fmt: skip
def test_it_is_found(check, code, release, severity, said):
    ((found, text),) = judged(check, code, release)
    assert (found, said in text) == (severity, True), text


@pytest.mark.parametrize(
    ("code", "release"),
    [
        (f"post(f'{{url}}{LORA}', json={{'serialized_tensors': t}})", "0.5.16"),
        (f"post(f'{{url}}{LORA}', json={{'serialized_tensors': t, 'serialized_named_tensors': [t]}})", "0.5.17"),
        ("post(f'{url}/generate', json={'own_field': 1}, headers={'label': 'a'})", "0.5.9"),
        ("post(f'{url}/v1/completions', json={'max_tokens': 8})", "0.5.9"),
        (f"{ENGINE}p = {{'max_tokens': 8}}\np['max_new_tokens'] = p.pop('max_tokens')\nengine.generate('a', p)", "0.5.12"),
        (f"{ENGINE}p = {{}}\nif sglang.__version__ == '0.5.9':\n    p['sampling_seed'] = 1\nengine.generate('a', p)", "0.5.1"),
        (f"{ENGINE}engine.generate('a', {{'repetition_penalty': 1.0}})", "0.5.9"),
        ("meta_info.get('spec_accept_token_num', 0)", "0.5.10"),
        ("meta_info.get('spec_num_correct_drafts') or meta_info.get('spec_accept_token_num')", "0.5.12"),
        ("timings['inference_time']", "1.0.1"),
        (f"{ENGINE}engine.update_weights_from_tensor(named)", "0.5.20"),
        (f"{ENGINE}engine.begin_weight_update()\nengine.update_weights_from_tensor(named)", "1.0.1"),
        (f"{PARSER}args.sglang_data_parallel_size, args.tensor_parallel_size", "0.5.13"),
        (f"{PARSER}args.sglang_dp_size = args.sglang_data_parallel_size\nprint(args.sglang_dp_size)", "0.5.13"),
        ("args.sglang_dp_size, args.tensor_parallel_size", "0.5.13"),
        ("NAMES = ['cuda_graph_max_bs']\nsglang.Engine(model_path='m')", "1.0.1"),
        (f"NAMES = ['cuda_graph_max_bs', 'cuda_graph_max_bs_decode']\n{COMPUTED}", "1.0.1"),
    ],
)  # fmt: skip
def test_it_is_left_alone(check, code, release):
    assert judged(check, code, release) == []


@pytest.mark.parametrize(("key", "lines"), [("max_tokens", [4]), ("max_new_tokens", [])])
def test_the_body_of_curl_is_read(check, key, lines):
    body = f'''{{\n "text": "{{a: 1}}", "sampling_params": {{"logit_bias": {{"7": $BIAS}},\n "{key}": 8}}}}'''
    report = check({"a.sh": f"# sglang\ncurl localhost:1/generate -d '{body}'"})
    assert [f["line"] for f in report["findings"] if f["severity"] == "error"] == lines


def test_a_penalty_that_starts_to_apply_is_found(check):
    code = f"{ENGINE}engine.generate('a', {{'repetition_penalty': penalty}})"
    texts = [
        text for _, text in judged(check, code, "1.0.1", "--written-for=0.5.9", "--ignore=option")
    ]
    assert ["On SGLang 0.5.9, it is ignored." in text for text in texts] == [True]


def test_a_drafts_config_is_judged_for_the_release(check):
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2, "vocab_size": 99}
    config = {"architectures": ["LlamaForCausalLMEagle3"], "num_hidden_layers": 2, **sizes}
    files = {"draft.json": json.dumps({**config, "draft_vocab_size": 99}, indent=1)}
    assert check(files)["findings"] == []
    found = {f["line"]: f["message"] for f in check({}, release="0.5.9")["findings"]}
    assert "only EAGLE3 drafts of one layer" in found[5]
    report = check({"draft.json": json.dumps({"architectures": ["LlamaForCausalLMEagle3"]})})
    assert (report["findings"], sum(report["not_checked"].values())) == ([], 1)
