"""Times RapidOCR end to end, on generated pages. It knows nothing of brolly.

python bench/ocr.py                          # ONNX Runtime's CPU provider
python bench/ocr.py --cuda                   # its CUDA provider, with onnxruntime-gpu
brolly exec -- python bench/ocr.py --cuda
"""

import argparse
import json
import random
import statistics
import time

from PIL import Image, ImageDraw, ImageFont

WORDS = ("invoice", "total", "harbour", "seven", "bridge", "window", "2468", "yellow", "market")
LINES = 20


def make_page(seed: int) -> tuple[Image.Image, list[str]]:
    """Each page has its own size and line lengths, as documents do."""
    generator = random.Random(seed)
    page = Image.new("RGB", (900 + 32 * seed, 1100), "white")
    lines = [" ".join(generator.choices(WORDS, k=generator.randint(2, 7))) for _ in range(LINES)]
    for row, line in enumerate(lines):
        ImageDraw.Draw(page).text((40, 40 + 50 * row), line, "black", ImageFont.load_default(28))
    return page, lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuda", action="store_true", help="have RapidOCR ask for that provider")
    parser.add_argument("--pages", type=int, default=6)
    arguments = parser.parse_args()
    pages = [make_page(seed) for seed in range(arguments.pages)]
    from rapidocr import RapidOCR

    start = time.perf_counter()
    settings = {"Global.log_level": "error", "EngineConfig.onnxruntime.use_cuda": arguments.cuda}
    engine = RapidOCR(params=settings)
    seconds, right = [], 0
    for page, lines in 2 * pages:
        result = engine(page)
        seconds.append(time.perf_counter() - start)
        right += len(set(result.txts) & set(lines))
        start = time.perf_counter()
    report = {
        "open_and_first_page_s": seconds[0],
        "new_page_s": statistics.median(seconds[1 : len(pages)]),
        "page_seen_before_s": statistics.median(seconds[len(pages) :]),
        "share_of_lines_right": right / (2 * LINES * len(pages)),
    }
    print(json.dumps({key: round(value, 3) for key, value in report.items()}))


if __name__ == "__main__":
    main()
