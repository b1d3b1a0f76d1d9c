from benchmarks.hlo import count_launches, is_one_graph

PROGRAM = """HloModule step

%fused (p: f32[4]) -> f32[4] {
  %p = f32[4]{0} parameter(0)
  ROOT %inner = f32[4]{0} tanh(%p)
}

%body (state: (s32[], f32[4])) -> (s32[], f32[4]) {
  %state = (s32[], f32[4]{0}) parameter(0)
  %row = f32[4]{0} fusion(%state), kind=kLoop, calls=%fused
  %loop_dynamic_update_slice_fusion = f32[10,4]{1,0} fusion(%row), kind=kLoop, calls=%fused
  ROOT %next = (s32[], f32[4]{0}) tuple(%row)
}

ENTRY %main (x: bf16[2,8]) -> bf16[2,8] {
  %x = bf16[2,8]{1,0} parameter(0)
  %conv = (bf16[2,8]{1,0}, u8[999]{0}) custom-call(%x, %x), custom_call_target="__cudnn$convForward"
  %loop = (s32[], f32[4]{0}) while(%x), condition=%more, body=%body, backend_config={"known_trip_count":{"n":"10"}}
  %sum = bf16[2,8]{1,0} all-reduce-start(%x), to_apply=%add
  ROOT %done = bf16[2,8]{1,0} all-reduce-done(%sum)
}
"""


def test_a_loop_counts_for_each_round_and_a_fusion_once():
    written = 32 + 10 * 16 + 160 + 32
    assert count_launches(PROGRAM) == {"kernels": 21, "cudnn": 1, "loops": 1, "collectives": 1, "bytes": written}


def test_a_loop_outside_the_graph_makes_more_than_one():
    graph, loop = "000: kCommandBuffer [source | sink]\n    001: kCustomKernel\n", "002: kWhile [prev=001]\n"
    assert is_one_graph(f"{graph}    {loop}")
    assert not is_one_graph(graph + loop)
    assert not is_one_graph("")
