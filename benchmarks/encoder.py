"""The time of all-MiniLM-L6-v2, imported from ONNX, beside ONNX Runtime's.

    python -m benchmarks.encoder [--batch 8] [--length 128]

Both have the same number of threads, which GORG_NUM_THREADS sets. They take turns, with a pause in
which the other's threads stop spinning. It prints the median and the range of the rounds' medians.
"""

import argparse
import statistics
import time
import timeit

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

import gorg
from gorg.backends.llvm import cores

PAUSE = 0.3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--length", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    if min(args.batch, args.length, args.rounds) < 1:
        parser.error("--batch, --length and --rounds are at least 1")

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    model = gorg.onnx.load(path)
    compiled = gorg.compile(model.inputs, model.outputs)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores.thread_count()
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    tokens = np.random.default_rng(0).integers(1000, 30000, (args.batch, args.length))
    feed = {"input_ids": tokens, "attention_mask": 0 * tokens + 1, "token_type_ids": 0 * tokens}
    calls = {"gorg": lambda: compiled(**feed), "onnxruntime": lambda: session.run(None, feed)}
    (ours,), (theirs,) = (call() for call in calls.values())
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(args.rounds):
        for name, call in calls.items():
            time.sleep(PAUSE)
            times[name].append(1000 * statistics.median(timeit.repeat(call, number=1, repeat=7)))

    print(f"{args.batch} x {args.length} tokens, {options.intra_op_num_threads} threads")
    print(
        f"onnxruntime {onnxruntime.__version__} differs by at most {abs(ours - theirs).max():.1e}"
    )
    medians = {name: statistics.median(each) for name, each in times.items()}
    for name, each in times.items():
        print(f"{name:12} {medians[name]:7.1f} ms ({min(each):.1f} to {max(each):.1f})")
    print(f"ratio        {medians['gorg'] / medians['onnxruntime']:7.2f}")


if __name__ == "__main__":
    main()
