import pytest

from tests.making import write_table
from wsimil.cohort.cohort import load_cohort
from wsimil.cohort.labels import LabelRequest
from wsimil.cohort.plan import split
from wsimil.settings import Labelling, Splitting

NEGATIVE_AND_POSITIVE = """
ER-|ER+; ER\u2212|ER+; ER \u2013|ER +; -|+; -ve|+ve; HER2 neg|HER2 pos; HER2-negative|HER2-positive
ERneg|ERpos; ER+/HER2-|ER+/HER2+; tumor-free|tumor; Tumorfree|Tumor; no tumor|tumor; no_tumor|Tumour
non-responder|responder; no response|responder; nonMSIH|MSIH; unmethylated|methylated; no LVI|LVI
low grade|high grade; low-grade tumor|high-grade tumor; N0|N+; pN0|pN1; N0|N1-3; M0|M1; MSS|MSI-H
MSI-L|MSI-H; MSS/MSI-L|MSI-H; pMMR|dMMR; MMR proficient|MMR deficient; WT|mut; IDHwt|IDHmut
IDH wildtype|IDH mutant; wild-type|BRAF V600E; 0|1; -1|1; False|True; no|yes; N|Y; N|T; G1|G3
stage II|stage IV; Gleason 3+4|Gleason 4+3; HER2 0|HER2 3+; <1%|>=1%; benign|atypical; normal|LUAD
normal|abnormal; normal|not normal; negative for malignancy|malignant; disease-free|recurrence
alive|dead; control|case; primary|metastasis; non-triple negative|triple negative; 1_normal|0_tumor
normal_tissue|tumor_tissue; without necrosis|with necrosis; not amplified|amplified; absent|present
"""
UNSETTLED = """
LUAD|LUSC; 1|2; A|B; subtype_1|subtype_2; F|M; adenocarcinoma|squamous; luminal|triple negative
EGFR mutant|KRAS mutant; ER+/HER2-|ER-/HER2+; benign|normal; resistant|sensitive; anterior|posterior
lobular|carcinoma of no special type; nodular|superficial; N0|NX; good response|poor response
early relapse|late relapse
"""


def pairs(text):
    return [pair.strip().split("|") for pair in text.strip().replace("\n", ";").split(";")]


def plan_of(tmp_path, names, **settings):
    rows = [(f"s{n}", n, names[n % 2]) for n in range(6)]
    table = write_table(tmp_path / "l.csv", "slide,patient,label", rows)
    cohort = load_cohort(table, [row[0] for row in rows], LabelRequest(labelling=Labelling()))
    return split(cohort, Splitting(folds=3, **settings), ())


@pytest.mark.parametrize("names", pairs(NEGATIVE_AND_POSITIVE), ids=str)
def test_the_positive_class_is_read_from_the_names(tmp_path, names):
    plan = plan_of(tmp_path, names)
    assert (plan.target.names, plan.warnings) == (names, [])


@pytest.mark.parametrize("names", pairs(UNSETTLED), ids=str)
def test_names_that_do_not_settle_it_get_a_warning_until_one_is_chosen(tmp_path, names):
    plan = plan_of(tmp_path, names)
    (warning,) = plan.warnings
    assert f"'{plan.target.names[1]}' was taken" in warning.message
    assert "--positive" in warning.message
    chosen = plan_of(tmp_path, names, positive=names[0])
    assert (chosen.target.names, chosen.warnings) == (names[::-1], [])


def test_a_typed_hyphen_chooses_a_class_with_a_minus_sign(tmp_path):
    assert plan_of(tmp_path, ["ER\u2212", "ER+"], positive="er-").target.names == [
        "ER+",
        "ER\u2212",
    ]
