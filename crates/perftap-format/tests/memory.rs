//! The records of memory mode round-trip, unless they are invalid.

#[cfg(test)]
mod changes {
    use perftap_format::*;

    type Change = (Nanos, u32, HeapChange);

    fn written_and_read(changes: &[Change]) -> Vec<Change> {
        let mut writer = Writer::new(Vec::new(), Origin::default()).unwrap();
        let process = writer.process(Process { pid: 1, parent_pid: 0, name: "p".into(), start: 0 });
        for tid in [1, 2] {
            writer.thread(Thread { process, tid, name: "t".into(), start: 0 });
        }
        for part in changes.chunks(700) {
            let mut record = HeapChanges::new(part[0].0);
            part.iter().for_each(|&(time, slot, change)| record.push(time, slot, change));
            writer.add(record);
        }
        let (file, mut read) = (writer.finish().unwrap(), Vec::new());
        for record in Reader::new(&file[..]).unwrap() {
            if let Record::HeapChanges(record) = record.unwrap() {
                read.extend(record.changes());
            }
        }
        read
    }

    fn allocate(thread: u32, stack: u32, size: u64, interval: u32) -> HeapChange {
        HeapChange::Allocate(Block {
            thread: ThreadId(thread),
            stack: StackId(stack),
            size,
            interval,
        })
    }

    #[test]
    fn round_trip_exactly() {
        let (mut random, mut time) = (fastrand::Rng::with_seed(3), 0);
        let change = |index: u32| {
            time += random.u64(..1 << 20) * u64::from(random.bool());
            let (slot, size) = (index / 2, random.u64(..1 << 40));
            let ends = [
                HeapChange::Free,
                HeapChange::FreeAtOnce,
                HeapChange::Abandon,
                HeapChange::Trim(size),
            ];
            match index % 2 {
                0 => (time, slot, allocate(random.u32(..2), 1, size, random.u32(..3))),
                _ => (time, random.u32(..=slot), ends[random.usize(..4)]),
            }
        };
        let changes: Vec<Change> = (0..5000).map(change).collect();
        assert_eq!(written_and_read(&changes), changes);
    }

    #[test]
    fn must_refer_to_what_exists() {
        for (slot, change) in [
            (0, HeapChange::Free),
            (1, allocate(0, 0, 8, 1)),
            (0, allocate(2, 0, 8, 1)),
            (0, allocate(0, 2, 8, 1)),
            (0, allocate(0, 0, 1 << 63, 1)),
        ] {
            assert_eq!(written_and_read(&[(5, slot, change)]), [], "{change:?}");
        }
    }
}
