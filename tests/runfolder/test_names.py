from testbed.runfolder import files


def test_a_name_that_is_not_utf8_reads_back(tmp_path):
    name = b"caf\xe9".decode(errors="surrogateescape")
    files.write_json(tmp_path / "summary.json", {"topology": name})
    assert files.read_json(tmp_path / "summary.json")["topology"] == name
