"""Parses a trace with Perfetto's own schema, and prints its weighted stacks and other events as JSON.

Every id is looked up, so one that is used before it is defined is an error.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent


def main(path: str) -> None:
    trace = Trace.FromString(Path(path).read_bytes())
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size, "the trace has fields that the schema lacks"

    interned: dict[str, dict[int, Any]] = defaultdict(dict)
    tracks: dict[int, list[str]] = {0: []}
    stacks, events, flows = [], [], []
    sources: dict[int, str] = {}
    for packet in trace.packet:
        for field, entries in packet.interned_data.ListFields():
            interned[field.name].update((entry.iid, entry) for entry in entries)
        if packet.HasField("track_descriptor"):
            track = packet.track_descriptor
            name = track.thread.thread_name or track.process.process_name or track.name
            tracks[track.uuid] = tracks[track.parent_uuid] + [name]
        if not packet.HasField("track_event"):
            continue
        event = packet.track_event
        place = "/".join(tracks[event.track_uuid])
        sources.update((flow, place) for flow in event.flow_ids)
        flows += [(packet.timestamp // 10**6, sources[flow], place) for flow in event.terminating_flow_ids]
        if event.callstack_iid:
            frames = [interned["frames"][iid] for iid in interned["callstacks"][event.callstack_iid].frame_ids]
            assert all(frame.mapping_id in interned["mappings"] for frame in frames)
            names = [interned["function_names"][frame.function_name_id].str.decode() for frame in frames]
            assert interned["event_names"][event.name_iid].name == names[-1]
            stacks.append((names, event.callstack_weight))
        else:
            value = event.double_counter_value or event.name
            events.append((packet.timestamp // 10**6, place, TrackEvent.Type.Name(event.type), value))
    json.dump({"stacks": stacks, "events": events, "flows": flows}, sys.stdout)


main(*sys.argv[1:])
