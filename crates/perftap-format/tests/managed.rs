//! The records of a managed heap round-trip, unless they are invalid.

use perftap_format::*;

/// How many of them are read.
fn accepted(slot: u32, pause: (Nanos, Nanos)) -> usize {
    let mut writer = Writer::new(Vec::new(), Origin::default()).unwrap();
    let process = writer.process(Process { pid: 1, parent_pid: 0, name: "p".into(), start: 0 });
    let thread = writer.thread(Thread { process, tid: 1, name: "t".into(), start: 0 });
    let allocation = |slot| {
        let mut changes = HeapChanges::new(0);
        let block = Block { thread, stack: StackId::WHOLE, size: 24, interval: 1 };
        changes.push(5, slot, HeapChange::Allocate(block));
        changes
    };
    let objects = ObjectChanges { generation: Some(Generation::One), changes: allocation(slot) };
    let collection = Collection {
        number: 1,
        generation: Generation::Two,
        is_background: true,
        reason: "induced".into(),
        start: 10,
        end: 20,
        pauses: vec![pause],
        heap_bytes: 7,
        survived_bytes: 3,
    };
    let collections = Collections { process, list: vec![collection] };
    writer.add(allocation(0));
    writer.add(objects.clone());
    writer.flush().unwrap();
    writer.add(collections.clone());
    let written = [Record::ObjectChanges(objects), Record::Collections(collections)];
    let file = writer.finish().unwrap();
    Reader::new(&file[..]).unwrap().filter(|it| written.contains(it.as_ref().unwrap())).count()
}

#[test]
fn objects_have_slots_of_their_own() {
    assert_eq!([accepted(0, (10, 12)), accepted(1, (10, 12))], [2, 0]);
}

#[test]
fn a_pause_lies_within_its_collection() {
    assert_eq!([(9, 12), (12, 11), (12, 21)].map(|pause| accepted(0, pause)), [1; 3]);
}
