"""What the paper (arXiv:2608.17981, v3) reports for each experiment. None of these figures is ours."""

CORPORA = (
    "Gemma 3 4B with fixed recirculation (Table 1), on arXiv, PG-19 and BillSum. Pretrained with BOS: −0.25%, −0.20% "
    "and −0.09%. LongPPL: −0.72%, −1.18% and −0.26%. Without BOS: −11.26%, −15.72% and −4.46%. Instruction-tuned: "
    "−9.22%, −10.76% and −18.09%, of which a tuned temperature alone gives nearly all on PG-19."
)
LOOPING = (
    "On Gemma 3 1B, 4B and 12B (Figure 8), the two maps differ broadly: recirculation has a region of middle layers "
    "that helps, and untrained looping behaves differently."
)
TOKENS = (
    "On Gemma 3 4B and arXiv (Figure 9), one recirculated token mostly helps the next few, early tokens help for "
    "longer, and verbs and plural nouns do more than numerals and determiners."
)
OWN_ITEMS = ("instruction", "context", "bundled questions (acc)", "bundled sums (exact_match)")

_SINGLE_TOKEN = (
    "Gemma 3 4B pretrained, zero-shot, with fixed recirculation (Table 2): {}. Eight tasks gain 0.23 points on average."
)
_GSM8K = "Gemma 3 4B pretrained on GSM8k, pass@1 (Figure 12): from 29.3% to 35.5% with a mixer trained for the task."
_TASKS = {
    "instruction": "Instruction-tuned Gemma 3 at preselected settings (Figure 10): 4B from 64.9% to 74.3%, and 12B "
    "from 86.6% to 89.4%. The 1B is at chance.",
    "context": "Gemma 3 12B on the paper's own items (Figure 11): with five distractors, word-sense errors fall from "
    "38.47% to 36.25%. The other two types are near the ceiling.",
    "mmlu": _SINGLE_TOKEN.format("MMLU from 57.90% to 58.28%"),
    "arc_easy": _SINGLE_TOKEN.format("ARC Easy from 81.78% to 82.07%"),
    "piqa": _SINGLE_TOKEN.format("PIQA from 79.98% to 80.52%"),
    "hellaswag": _SINGLE_TOKEN.format("HellaSwag from 75.89% to 75.86%"),
    "winogrande": _SINGLE_TOKEN.format("WinoGrande from 69.46% to 69.38%"),
    "bundled questions": _SINGLE_TOKEN.format("ARC Easy, the nearest to these questions, from 81.78% to 82.07%"),
    "gsm8k": _GSM8K,
    "bundled sums": _GSM8K,
    "humaneval": "Gemma 3 4B, pass@128 (Figure 12): 89.0% with fixed recirculation, and 87.8% with a trained mixer.",
}


def for_task(task: str) -> str | None:
    return next((figures for name, figures in _TASKS.items() if task.lower().startswith(name)), None)
