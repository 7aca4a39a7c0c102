"""Opinion scores are read rightly, or the file's ambiguity is explained."""

import pytest

from vqattack import InputError
from vqattack.audit.opinions import read_opinions

CLIPS = ["a.mp4", "sub/café.mp4", "1234.mkv"]
SCORES = dict(zip(CLIPS, [1.5, 2, 3.25], strict=True))
NUMBERED = ["0.mp4", "1.mp4", "2.mp4", "3.mp4"]


@pytest.fixture
def read(tmp_path):
    def reader(text, clips=CLIPS, column=None):
        (path := tmp_path / "mos.csv").write_bytes(text.encode(errors="surrogateescape"))
        return read_opinions(path, clips, column)

    return reader


@pytest.mark.parametrize(
    "text",
    [
        "name,mos\na.mp4,1.5\nsub/café.mp4,2\n1234.mkv,3.25\nother.mp4,9\n",
        "\ufeffMy study;;\r\n\r\nFile;Std;MOS \r\nA.MP4;0,1;1,5\r\n"
        ";;\r\nsub\\café.mp4;0,2;2\r\n1234;0,3;3,25\r\n",
        'sep=,\n"mos","video"\n"1,5", a\n2,cafe\u0301\n"3,25",C:\\clips\\1234.mkv\n',
        "a\t1.5\rcafé\t2\r1234\t3.25",
        "v/x.mp4, 8, 25, 4\nv/a.mp4, 8.0, 25.0, 1.5\nv/café.mp4, 8, 30, 2\nv/1234.mkv, 8, 24, 3.25",
        "a;8;1,5\ncafé;8;2\n1234;9;3,25",
        "1.5,a\n2,café\n3.25,1234",
        "vid,size,MOSFull,MOSChunk00,stdFull\na,360,1.5,3,1\ncafé,360,2,3,1\n1234,360,3.25,3,1",
        "name,MOS (1-5),std\na,1.5,1\ncafé,2,1\n1234,3.25,1",
        ",name,rating\n0,a,1.5\n1,café,2\n2,1234,3.25",
        "ref,file,mos\na,a,1.5\na,café,2\na,1234,3.25",
    ],
)
def test_files_as_spreadsheets_and_data_sets_save_them(read, text):
    assert read(text) == SCORES


@pytest.mark.parametrize(
    "text",
    [
        ",name,mos\n0,2.mp4,4.5\n1,0.mp4,1\n2,3.mp4,2\n3,9.mp4,3",
        ",flickr_id,mos\n0,2,4.5\n1,0,1\n2,3,2\n3,9,3",
        "id,file,mos\n0,2.mp4,4.5\n1,0.mp4,1\n2,3.mp4,2\n3,9.mp4,3",
        ",stimulus,mos\n0,2,4.5\n1,0,1\n2,3,2\n3,9,3",
        "0,2.mp4,4.5\n1,0.mp4,1\n2,3.mp4,2\n3,9.mp4,3",
        "2,4.5\n0,1\n3,2\n9,3",
    ],
)
def test_other_numbers_are_not_taken_for_numbered_clips(read, text):
    assert read(text, NUMBERED) == {"2.mp4": 4.5, "0.mp4": 1, "3.mp4": 2}


def test_row_numbers_beside_other_names_name_no_clip(read):
    with pytest.raises(InputError, match="names 0 of the clips"):
        read(",name,mos\n0,x.mp4,1\n1,y.mp4,2\n2,z.mp4,3", NUMBERED)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,1,2\ncafé,2,3\n1234,3,4", "which column.*decimal comma.*opinion_column=3"),
        ("a,8.0,25,\ncafé,8.0,25,\n1234,8.0,25,", "one of 2, 3"),
        ("a,1,5\ncafé,2\n1234,3,25", "decimal comma"),
        ("name,lab,crowd\na,1,2\ncafé,2,3\n1234,3,4", "opinion_column NAME .* lab, crowd"),
        ("name,mos,MOSFull\na,1,2\ncafé,2,3\n1234,3,4", "one of mos, MOSFull"),
        ("name,mos\na,1,5\ncafé,2,0\n1234,3,25", "decimal comma"),
        ("name,mos\na,1\ncafé,good\n1234,3", "row 3: 'good'"),
        ("name,mos\na,1\ncafé,2\n1234,3\na.mp4,4", "another score"),
        ("name,mos\na,1\na,1\ncaf\udce9,2\n1234,3", "not UTF-8"),
        ("name,mos\nx,1\ny,2\nz,3", "names 0 of the clips"),
    ],
)
def test_an_ambiguous_file_is_explained(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_a_column_is_chosen_by_heading_or_number(read):
    rows = "a,1.5,4\ncafé,2,4\n1234,3.25,4"

    assert read(f"name,Lab,mos\n{rows}", column="lab") == read(rows, column="2") == SCORES
    with pytest.raises(InputError, match=r"no column 'crowd'.* Lab, mos"):
        read(f"name,Lab,mos\n{rows}", column="crowd")
