"""Queries that say where a thing is: "the mug on the table", "chair in the kitchen"."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from objectsplat_ros.core.snapshot import MapObject
from objectsplat_ros.errors import UserError
from objectsplat_ros.objectgs.vocabulary import words_of
from objectsplat_ros.scene_graph import relations
from objectsplat_ros.scene_graph.room_names import ROOM_WORDS, uses_of
from objectsplat_ros.scene_graph.words import Words

MAX_CHARACTERS, MAX_RELATIONS = 500, 4

Scores = dict[int, float]
Relation = Callable[[MapObject, MapObject, Mapping[int, MapObject]], float]

_PHRASES: dict[Relation, str] = {
    relations.on: "on top of, onto, upon, on",
    relations.inside: "inside of, inside, within, in",
    relations.under: "underneath, under, beneath, below",
    relations.above: "above, over",
    relations.near: "next to, close to, near to, near, beside, by, at",
}
_RELATIONS = {tuple(p.split()): test for test, each in _PHRASES.items() for p in each.split(", ")}
_TOKEN = re.compile(r"[^\W_]+(?:-[^\W_]+)*")  # a "built-in oven" is in nothing
_ANYTHING = {"what", "anything", "everything", "things", "thing", "objects", "object", "all"}
_FILLERS = {"is", "are", "s", "that", "which", "standing", "lying", "sitting", "hanging"}


class Clause(NamedTuple):
    relation: Relation | None  # none in the first
    tokens: Words


def parse(text: str) -> list[Clause]:
    """The thing, then each place. A preposition that nothing follows is part of a name."""
    if len(text) > MAX_CHARACTERS:
        raise UserError(f"The query has {len(text)} characters. Give {MAX_CHARACTERS} at most.")
    tokens, clauses, at = tuple(_TOKEN.findall(text.lower())), [Clause(None, ())], 0
    while at < len(tokens):
        phrase = next((p for p in _RELATIONS if tokens[at : at + len(p)] == p), ())
        relation, so_far = clauses[-1]
        follows = words_of(" ".join(tokens[at + len(phrase) :]))
        if phrase and follows and (so_far or relation is None):
            while so_far and so_far[-1] in _FILLERS:
                so_far = so_far[:-1]
            clauses[-1:] = Clause(relation, so_far), Clause(_RELATIONS[phrase], ())
            at += len(phrase)
        else:
            clauses[-1], at = Clause(relation, (*so_far, tokens[at])), at + 1
    if len(clauses) > 1 + MAX_RELATIONS:
        raise UserError(f"The query names over {MAX_RELATIONS} places. Leave some out.")
    return clauses


def find(
    text: str, objects: Sequence[MapObject], named: Callable[[str], Scores]
) -> list[tuple[int, float]]:
    """Ids and scores, best first. `named` scores the objects for a phrase, whatever their place."""
    clauses, listed, words = parse(text), {item.id: item for item in objects}, words_of(text)
    named = cache(named)

    def things(clause: Clause) -> Scores:
        phrase = " ".join(clause.tokens)
        if set(words_of(phrase)) <= _ANYTHING:
            return {item.id: 1.0 for item in objects if item.kind == "object"}
        return named(phrase)

    @cache
    def strength(relation: Relation, one: int, other: int) -> float:
        return relation(listed[one], listed[other], listed)

    def related(found: Scores, relation: Relation | None, marks: Scores) -> Scores:
        """Each keeps the lower of its own score and its landmark's, less for a weak relation."""
        scores: Scores = {}
        for one, other in relations.pairs_in_reach(list(found), list(marks), listed):
            score = min(found[one], marks[other]) * strength(relation, one, other)
            if score > scores.get(one, 0.0):
                scores[one] = score
        return scores

    def placed(found: Scores, rest: Sequence[Clause]) -> Scores:
        """A later place may be the thing's or the last place's: English does not say which."""
        if not found or not rest:
            return found
        if (rooms := _rooms_meant(rest[0], objects)) is not None:
            return placed({i: s for i, s in found.items() if listed[i].room in rooms}, rest[1:])
        marks = things(rest[0])
        best: Scores = {}
        for split in range(1, len(rest) + 1):
            kept = related(found, rest[0].relation, placed(marks, rest[1:split]))
            for object_id, score in placed(kept, rest[split:]).items():
                best[object_id] = max(best.get(object_id, 0.0), score)
        return best

    if len(clauses) == 1 or any(words_of(item.name) == words for item in objects):
        scores = named(text)
    else:
        scores = placed(things(clauses[0]), clauses[1:])
        # "A man in a red shirt" describes the man, if no other object is that shirt.
        describes = (
            place.tokens[:1] in (("a",), ("an",))
            and _rooms_meant(place, objects) is None
            and things(place).keys() <= things(clauses[0]).keys()
            for place in clauses[1:]
        )
        if not scores and all(describes):
            scores = named(text)
    return sorted(scores.items(), key=lambda pair: (-pair[1], pair[0]))


def _rooms_meant(clause: Clause, objects: Sequence[MapObject]) -> set[int] | None:
    """None if it names no room. An open-plan living room is the kitchen too, if none other is."""
    if clause.relation is not relations.inside:
        return None
    rooms = defaultdict(list)
    for item in objects:
        if item.room:
            rooms[item.room].append(item)
    match words := words_of(" ".join(clause.tokens)):
        case ("room",):
            return set(rooms)
        case ("room", number) if number.isdecimal():
            return rooms.keys() & {int(number)}
    if not (name := ROOM_WORDS.get(words)):
        return None
    called = {room for room, items in rooms.items() if items[0].room_name == name}
    return called or {room for room, items in rooms.items() if name in uses_of(items)}
