"""Finding the moment in what is said."""

import dataclasses
import itertools

import pytest
from said import talk
from videos import teach_colours, write_scenes

import vmrjax
from vmrjax._support.errors import UnreadableQueryError
from vmrjax.data.encoded import EncodedVideo
from vmrjax.data.library import Library
from vmrjax.inference.answers import Match, strength_word
from vmrjax.inference.merging import merge, quoted_phrases
from vmrjax.video import search_speech, speech_timeline
from vmrjax.video.encoders.encoder import Encoder

LINES = {
    5: "We meet in room B-214 with Zoë Okonkwo.",
    6: "Bring 1,500 bricks.",
    20: "Kiln temperature matters.",
    21: "Raise the kiln temperature slowly, and never open",
    22: "the door while it glows.",
    33: "Cats AND dogs: NEAR the * sign - or not?",
}


@pytest.fixture
def search():
    return vmrjax.load().search_library


@pytest.fixture
def library():
    return Library((talk("other.mp4", {9: "We met in room B2140, and opened the doors."}), talk("kiln.mp4", LINES)))


def places(found):
    return [(match.video.name, match.start, match.end) for match in found]


@pytest.mark.parametrize(
    ("query", "start", "end"),
    [
        ('"raise the kiln"', 105, 109.5),
        ("“NEVER open, the door”", 105, 114.5),
        ("'zoe okonkwo'", 25, 29.5),
        ('"b214"', 25, 29.5),
        ("who needs «1500 bricks»?", 30, 34.5),
        ('"Okonkwo" "bricks"', 25, 29.5),
        # It crosses into the next passage, and is longer than what passages share.
        ('"meet in room B214 with Zoë Okonkwo. Bring 1,500 bricks. And then we go on with the work"', 25, 39.5),
    ],
)
def test_a_quotation_gives_just_its_cues(search, library, query, start, end):
    found = search(library, query)
    assert places(found) == [("kiln.mp4", start, end)]
    assert (found[0].stream, found[0].strength, found.notes) == ("speech", 1, [])


@pytest.mark.parametrize("query", ['"raising the kiln"', '"kiln the raise"', '"B21"', '"bricks" "cats"'])
def test_a_quotation_that_is_not_said_is_called_so(search, library, query):
    found = search(library, query)
    assert (found, found.nothing_matches) == ([], True)
    assert "not said" in " ".join(found.notes)


@pytest.mark.parametrize("query", ['a 5" by 7" print', "the '90s and the dogs' bowls", 'one " mark', 'empty "" marks'])
def test_other_marks_quote_nothing(query):
    assert quoted_phrases(query) == []


@pytest.mark.parametrize(("query", "start"), [("the door while it glows", 110), ("Kiln temperature matters", 100)])
def test_a_line_without_marks_comes_first(search, library, query, start):
    found = search(library, query)
    assert places(found)[0] == ("kiln.mp4", start, start + 4.5)
    assert found[0].strength > found[1].strength


def test_a_quotation_hides_no_answer_beside_it(search):
    found = search(talk("a.mp4", {2: "It is for minimum spanning trees.", 4: "Spanning trees."}, 6), "spanning trees")
    assert found[0].words == "Spanning trees."
    assert "minimum spanning trees" in found[1].words


@pytest.mark.parametrize("query", ["B214", "b 214", "okonkwo", "where is Zoe?", "1500"])
def test_a_name_or_a_number_is_found_and_is_not_weak(search, library, query):
    best = search(library, query)[0]
    assert (best.video.name, best.start <= 30 <= best.end + 1) == ("kiln.mp4", True)
    assert strength_word(best.strength) != "weak"


def test_meaning_finds_what_shares_no_word(search, library):
    found = search(library, "hot oven")
    assert "Kiln temperature matters." in found[0].words
    assert [match.strength for match in found] == sorted((match.strength for match in found), reverse=True)
    for first, second in itertools.combinations(found, 2):
        assert first.video is not second.video or min(first.end, second.end) <= max(first.start, second.start)
    timeline = speech_timeline(library.videos[1], "hot oven")
    assert timeline[len(timeline) * 102 // 200] == timeline.max() > 10 * timeline[0]


def test_what_is_not_there_matches_nothing(search, library):
    assert search(library, "an elephant crosses a river").nothing_matches
    assert vmrjax.load().find_all(library, "an elephant crosses a river") == []


@pytest.mark.parametrize(
    "query", ["cats AND", "NEAR(cats dogs)", "cats*", "-cats", "tokens: cats", 'cats "', "^cats\0\ud800"]
)
def test_a_query_stays_text(search, library, query):
    assert LINES[33] in search(library, query)[0].words


@pytest.mark.parametrize(
    ("filler", "line", "queries"),
    [
        (
            "我们继续工作。",
            "明天在北京开会，请带上猫。",
            ["北京", "猫", "北京的会议在哪里开会", '"北京开会"', "他说「带上猫」"],
        ),
        ("作業を続けます。", "東京タワーでコーヒーを飲みました。", ["東京", "コーヒー", "ｺｰﾋｰ", "飲"]),
        ("เราทำงานต่อไป", "พรุ่งนี้ไปกินข้าวที่เชียงใหม่", ["เชียงใหม่", "ข้าว", '"กินข้าว"']),
        ("계속 일합니다.", "내일 서울에서 만나요.", ["서울"]),
        ("हम काम करते हैं।", "कल दिल्ली में मिलेंगे।", ["दिल्ली"]),
        ("Wir machen weiter.", "Die Straße führt zum Brennofen.", ["STRASSE", "wo ist der Brennofen"]),
    ],
)
def test_other_languages_are_found_by_their_words_alone(search, monkeypatch, filler, line, queries):
    monkeypatch.setattr("vmrjax.video.speech.sentences.sentence_encoder", lambda: pytest.fail("It knows only English"))
    video = talk("a.mp4", {17: line}, filler=filler)
    for query in queries:
        (found,) = search(video, query)
        assert line in found.words
    assert search(video, "elephant").nothing_matches


def test_a_strength_hardly_depends_on_how_much_is_searched():
    short = talk("short.mp4", {10: LINES[21]}, 24)
    others = [talk(f"{at}.mp4", {0: f"This is part {at}."}, 240) for at in range(10)]
    alone, among = (search_speech(videos, "raising kiln temperatures", 1)[0] for videos in ([short], [*others, short]))
    assert (among.video, among.strength) == (short, pytest.approx(alone.strength, abs=0.05))


@pytest.mark.parametrize("query", ["kiln", '"kiln"'])
def test_one_video_that_says_it_all_the_time_hides_no_other(search, query):
    much = talk("much/a.mp4", {}, 600, filler="The kiln, the kiln and the kiln is what we have for day {}.")
    library = Library(
        (much, *(talk(f"little/{at}.mp4", {at: "And so we were given a kiln by somebody."}) for at in (3, 30)))
    )
    assert len({match.video for match in search(library, query, 3, per_video=1)}) == 3
    assert sum("kiln" in match.words for match in search(library, query, folder="little")) == 2


def test_all_gives_each_place_and_videos_with_one_transcript_each_answer():
    lines = dict.fromkeys(range(3, 600, 30), "Okonkwo says so.")
    library = Library((talk("a.mp4", lines, 600), talk("b.mp4", lines, 600)))
    for query in ("Okonkwo", '"Okonkwo"'):
        assert sum(match.words.count("Okonkwo") for match in vmrjax.load().find_all(library, query)) == 40


def test_a_narrated_video_answers_from_the_stream_that_has_it(tiny_encoder, tmp_path, monkeypatch):
    teach_colours(monkeypatch)
    retriever = vmrjax.load(encoder=str(tiny_encoder))
    seen = retriever.encode_video(write_scenes(tmp_path / "a.mp4", [("red", 60), ("blue", 10), ("green", 130)], rate=1))
    video = EncodedVideo("a.mp4", 200, {**seen.streams, **talk("a.mp4", LINES).streams})
    first = [retriever.search_library(video, query)[0] for query in ("blue", '"raise the kiln"')]
    assert [(match.stream, match.start) for match in first] == [("pictures", 60), ("speech", 105)]

    def refuse(self, sentence):
        raise UnreadableQueryError("It does not know these letters.")

    monkeypatch.setattr(Encoder, "check_knows", refuse)
    assert "Okonkwo" in retriever.search_library(video, "Okonkwo")[0].words


def test_merging_keeps_plainly_better_answers_first_and_joins_the_same_moment():
    a, b = talk("a", {}), talk("b", {})

    def seen(video, start, strength):
        return Match(video, start, start + 10, 0.1, strength=strength)

    def heard(video, start, strength):
        return Match(video, start, start + 10, strength, "speech", "words", strength)

    pictures, spoken = [seen(a, 0, 0.9), seen(b, 50, 0.05)], [heard(b, 0, 0.3), heard(a, 1, 0.2), heard(b, 20, 0.001)]
    merged = merge(pictures, spoken, 9)
    assert [(match.start, match.words) for match in merged] == [(0, "words"), (0, "words"), (50, ""), (20, "words")]
    assert [match.stream for match in merge(pictures, spoken, 9, per_video=1)] == ["pictures", "speech"]
    for video, first in ((a, "pictures"), (b, "speech")):
        assert merge([seen(a, 0, 0.11)], [heard(video, 50, 0.05)], 1)[0].stream == first
    faint = dataclasses.replace(heard(b, 50, 0.001), is_faint=True)
    assert merge([seen(a, 0, 0.004)], [faint], 1)[0].stream == "pictures"
    unrated = merge([seen(a, 30, None), seen(a, 60, None)], spoken, 4)
    assert [match.start for match in unrated] == [0, 30, 60, 1]


@pytest.mark.slow
def test_the_published_encoder_knows_a_paraphrase(search, library, tmp_path, monkeypatch):
    # The other tests' index has the stand-in's vectors.
    monkeypatch.setenv("VMRJAX_HOME", str(tmp_path))
    found = search(library, "how hot should the furnace be?")
    assert ("kiln temperature" in found[0].words, found.nothing_matches) == (True, False)
    assert search(library, "a man rides a horse on the beach").nothing_matches
