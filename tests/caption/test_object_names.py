from mirrorlab.caption.object_names import _table, object_names
from mirrorlab.common.files import key_of


def test_a_kind_has_its_own_name_first_and_then_the_listed_ones():
    assert object_names(["Car", "N/A"]) == [["car", "automobile", "taxi"], ["n/a"]]


def test_the_names_stay_as_stored_vocabularies_hold_them():
    assert key_of(_table()) == "05909a8d620d7405"
