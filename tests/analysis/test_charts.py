from vmrjax.analysis.figures.charts import colours_for, draw_curves


def test_the_mean_of_seeds_ends_with_the_shortest_and_every_seed_is_drawn_whole():
    curves = {"two": [([1, 2, 3], [10, 20, 90]), ([1, 2], [30, 40])], "one": [([5], [7])]}
    (axes,) = draw_curves(curves, colours_for(list(curves)), "step", "recall").axes
    *drawn, _zero = axes.lines
    assert [(list(line.get_xdata()), list(line.get_ydata())) for line in drawn] == [
        *curves["two"],
        ([1, 2], [20, 30]),
        *curves["one"],
    ]
    assert drawn[-1].get_marker() == "."
