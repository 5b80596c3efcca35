import pytest

from wsimil import SlideError
from wsimil.slides.resolution import StatedResolution


@pytest.mark.parametrize(
    ("mpp", "objective"), [(0.025, None), (0.0503, None), (0.0503, 20), (0.1, None), (0.2, 5)]
)
def test_a_resolution_ten_times_too_fine_is_refused_and_can_be_corrected(mpp, objective):
    stated = StatedResolution(mpp_x=mpp, mpp_y=mpp, objective=objective)
    with pytest.raises(SlideError, match="--slide-mpp"):
        stated.resolve("a", None, None)
    assert stated.resolve("a", None, 10 * mpp) == 10 * mpp
    assert stated.resolve("a", 0.06, 0.5) == 0.06


@pytest.mark.parametrize(("mpp", "objective"), [(0.1213, None), (0.1213, 40), (0.09, 100)])
def test_really_fine_scans_keep_their_resolution(mpp, objective):
    assert StatedResolution(mpp_x=mpp, objective=objective).resolve("a", None, 0.5) == mpp


@pytest.mark.parametrize("given", [(None, None), (0.25, None), (None, 0.25)])
@pytest.mark.parametrize("across", [0.25, 0.025])
def test_no_setting_makes_oblong_pixels_square(across, given):
    with pytest.raises(SlideError, match=r"Resample.* 1 --vscale 2`"):
        StatedResolution(mpp_x=across, mpp_y=2 * across).resolve("a", *given)


def test_a_screens_resolution_says_nothing_about_the_pixels():
    assert StatedResolution(mpp_x=352.8, mpp_y=264.6).resolve("a", None, 0.5) == 0.5
