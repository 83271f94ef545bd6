"""The settings that an experiment's file does not decide: lengths from its data, and defaults as it began with them."""

from collections.abc import Sequence
from dataclasses import replace

from mirrorlab.corpus.examples import Corpus
from mirrorlab.runs.caption_length import say_what_is_cut, with_caption_length
from mirrorlab.runs.recipes import nested
from mirrorlab.runs.settings import RunSettings, flattened, parse_settings
from mirrorlab.train.experiments.checks import begun
from mirrorlab.train.experiments.plan import Member, Plan
from mirrorlab.train.request import with_stored_defaults


def settled(plan: Plan, corpus: Corpus) -> Plan:
    """So an experiment goes on as it began, even if defaults have changed since."""
    members = _settled(plan.members, corpus)
    helpers = [one for helper in plan.helpers for one in _settled([helper], corpus)]
    for member in {one.settings.text.max_words: one for one in members}.values():
        say_what_is_cut(corpus, member.settings)
    return replace(plan, members=members, helpers=helpers)


def _settled(members: Sequence[Member], corpus: Corpus) -> list[Member]:
    """A run that has not begun follows one of its variant that has, or else the first of any variant."""
    fresh = _with_lengths(members, corpus)
    runs = {member.path: run for member in fresh if (run := begun(member))}
    started = [member for member in fresh if member.path in runs]
    if not started:
        return fresh
    first = {member.name: runs[member.path] for member in reversed(started)}
    standing = {
        member.path: with_stored_defaults(runs.get(member.path, first[member.name]), member.settings, member.origin)
        for member in fresh
        if member.name in first
    }
    defaults = started[0].settings, standing[started[0].path]
    return [replace(one, settings=standing.get(one.path) or _carried_over(one, *defaults)) for one in fresh]


def _with_lengths(members: Sequence[Member], corpus: Corpus) -> list[Member]:
    """The captions are measured once for each variant."""
    texts = {
        name: one.settings.text
        if one.encoders or one.settings.encoders.frozen
        else with_caption_length(one.settings, one.preset, corpus, one.origin.named).text
        for name, one in {member.name: member for member in members}.items()
    }
    return [replace(one, settings=one.settings.model_copy(update={"text": texts[one.name]})) for one in members]


def _carried_over(member: Member, fresh: RunSettings, standing: RunSettings) -> RunSettings:
    """Wherever the member has another variant's `fresh` default, it takes the one that stands there."""
    own, new, old = (flattened(one.model_dump()) for one in (member.settings, fresh, standing))
    shared = {name for name in own.keys() & new.keys() & old.keys() if own[name] == new[name]}
    return parse_settings(nested(own | {name: old[name] for name in shared - member.origin.named.keys()}))
