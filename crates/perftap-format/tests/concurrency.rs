//! The records of concurrency mode come back as they were written, and take little room.

#[cfg(test)]
mod intervals {
    use perftap_format::*;

    /// Writes two threads that pass a semaphore, and returns the file and its intervals.
    fn ping_pong(switches: usize) -> (Vec<u8>, Vec<Interval>) {
        let mut writer = Writer::new(Vec::new(), Origin::default()).unwrap();
        let process = writer.process(Process { pid: 1, parent_pid: 0, name: "p".into(), start: 0 });
        let threads =
            [1, 2].map(|tid| writer.thread(Thread { process, tid, name: "t".into(), start: 0 }));
        let (mut random, mut intervals) = (fastrand::Rng::with_seed(1), Vec::new());
        let (stack, mut clocks) = (StackId::TRUNCATED, [0, 0]);
        for turn in (0..switches).map(|switch| switch % 2) {
            let futex = Resource::Futex { process: Some(process), address: turn as u64 };
            let resource = Some(writer.resource(futex).0);
            let waker = Some(writer.waker(Waker::Thread { thread: threads[1 - turn], stack }));
            let [blocked, runnable] =
                [WaitCategory::Synchronization, WaitCategory::Preempted].map(|category| {
                    writer.wait(Wait { category, stack, system_call: None, futex: None, resource })
                });
            let states = [
                State::Running { cpu: 3 },
                State::Waiting { wait: blocked, waker },
                State::Waiting { wait: runnable, waker: None },
            ];
            let rare = [(State::Paused, Onset::Earlier), (State::Lost, Onset::Continued)];
            let rare = rare.into_iter().filter(|_| random.u8(..) == 0).collect::<Vec<_>>();
            for (state, onset) in states.map(|state| (state, Onset::Seen)).into_iter().chain(rare) {
                let start = clocks[turn] + u64::from(random.u8(..) == 0);
                clocks[turn] = start + random.u64(500..3000);
                intervals.push(Interval {
                    start,
                    end: clocks[turn],
                    thread: threads[turn],
                    state,
                    onset,
                });
                writer.interval(intervals[intervals.len() - 1]);
            }
        }
        (writer.finish().unwrap(), intervals)
    }

    #[test]
    fn round_trip_to_the_nanosecond_at_under_eight_bytes_a_switch() {
        let (file, mut written) = ping_pong(50_000);
        let mut read = Vec::new();
        for record in Reader::new(&file[..]).unwrap() {
            if let Record::Intervals(rows) = record.unwrap() {
                read.extend(rows);
            }
        }
        read.sort_by_key(|interval| interval.thread);
        written.sort_by_key(|interval| interval.thread);
        assert!(read == written);
        assert!(file.len() < 8 * 50_000, "{} bytes", file.len());
    }

    #[test]
    fn with_an_undefined_wait_end_the_file_as_damaged() {
        let mut writer = Writer::new(Vec::new(), Origin::default()).unwrap();
        let process = writer.process(Process { pid: 1, parent_pid: 0, name: "p".into(), start: 0 });
        let thread = writer.thread(Thread { process, tid: 1, name: "t".into(), start: 0 });
        let state = State::Waiting { wait: WaitId(0), waker: None };
        writer.interval(Interval { start: 0, end: 1, thread, state, onset: Onset::Seen });
        let file = writer.finish().unwrap();
        let mut reader = Reader::new(&file[..]).unwrap();
        assert_eq!(reader.by_ref().count(), 3);
        assert_eq!(reader.ending(), Some(Ending::Damaged));
    }
}

#[cfg(test)]
mod transfer_calls {
    use perftap_format::*;

    /// Writes some calls on a resource, of which one is defined, and reads them back.
    fn round_trip(
        resource: ResourceId,
        calls: &[TransferCall],
    ) -> (Vec<TransferCall>, Option<Ending>) {
        let mut writer = Writer::new(Vec::new(), Origin::default()).unwrap();
        let process = writer.process(Process { pid: 1, parent_pid: 0, name: "p".into(), start: 0 });
        let thread = writer.thread(Thread { process, tid: 1, name: "t".into(), start: 0 });
        writer.resource(Resource::File("/log".into()));
        let mut record = TransferCalls::new(thread, resource, Operation::Write, 5);
        calls.iter().for_each(|&call| record.push(call));
        writer.add(record);
        let (file, mut read) = (writer.finish().unwrap(), Vec::new());
        let mut reader = Reader::new(&file[..]).unwrap();
        for record in reader.by_ref() {
            if let Record::TransferCalls(it) = record.unwrap() {
                read.extend(it.calls());
            }
        }
        (read, reader.ending())
    }

    #[test]
    fn round_trip_exactly_unless_their_resource_is_undefined() {
        let calls = [(5, 0, 0), (5, 900, 1), (1 << 40, 1 << 33, u64::MAX)]
            .map(|(time, latency, bytes)| TransferCall { time, latency, bytes });
        assert_eq!(round_trip(ResourceId(0), &calls).0, calls);
        assert_eq!(round_trip(ResourceId(1), &calls), (vec![], Some(Ending::Damaged)));
    }

    #[test]
    fn estimates_round_trip_unless_their_resource_is_undefined() {
        for (resource, is_valid) in [(ResourceId(0), true), (ResourceId(1), false)] {
            let mut writer = Writer::new(Vec::new(), Origin::default()).unwrap();
            let process =
                writer.process(Process { pid: 1, parent_pid: 0, name: "p".into(), start: 0 });
            let thread = writer.thread(Thread { process, tid: 1, name: "t".into(), start: 0 });
            writer.resource(Resource::File("/log".into()));
            let (start, end, operation) = (5, 90, Operation::Read);
            let sum = Transfers {
                start,
                end,
                thread,
                resource,
                operation,
                calls: 3,
                bytes: 9,
                latency: 7,
                longest: 4,
            };
            let record = EstimatedTransfers { start, end, sums: vec![sum] };
            writer.add(record.clone());
            let file = writer.finish().unwrap();
            let mut records = Reader::new(&file[..]).unwrap().map(Result::unwrap);
            assert_eq!(
                records.any(|it| it == Record::EstimatedTransfers(record.clone())),
                is_valid
            );
        }
    }
}
