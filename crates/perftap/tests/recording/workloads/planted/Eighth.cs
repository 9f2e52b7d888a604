// The eighth set of held-out services, with one planted bottleneck each. The argument chooses one.
using System;
using System.Collections.Concurrent;
using System.Collections.Generic;
using System.Runtime.CompilerServices;
using System.Threading;
using System.Threading.Tasks;

static class Eighth {
    static long completed, checksum;

    static void CountResult(ulong result) {
        Interlocked.Add(ref checksum, (long)result);
        Interlocked.Increment(ref completed);
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static ulong ParseMessage(ulong value) {
        for (uint round = 0; round < 50_000; round++) value = (value ^ value >> 31) * 0x9E3779B97F4A7C15 + round;
        return value;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static ulong SaveRecord(ulong value) {
        for (uint round = 0; round < 90_000; round++) value = (value ^ value >> 29) * 0x9E3779B97F4A7C15 + round;
        return value;
    }

    // payment_events: the only consumer keeps the recent idempotency keys in a queue, and searches all of it for each
    // event.
    [MethodImpl(MethodImplOptions.NoInlining)]
    static bool IsDuplicate(Queue<string> recent, string key) {
        if (recent.Contains(key)) return true;
        recent.Dequeue();
        recent.Enqueue(key);
        return false;
    }

    static void StartPaymentEvents() {
        var recent = new Queue<string>();
        for (int key = 0; key < 300_000; key++) recent.Enqueue(key.ToString("x16"));
        var events = new BlockingCollection<ulong>(16);
        Task.Factory.StartNew(() => {
            for (ulong offset = 0; ; offset++) events.Add(ParseMessage(offset));
        }, TaskCreationOptions.LongRunning);
        Task.Factory.StartNew(() => {
            foreach (ulong payment in events.GetConsumingEnumerable()) {
                CountResult(IsDuplicate(recent, payment.ToString("x16")) ? 0 : SaveRecord(payment));
            }
        }, TaskCreationOptions.LongRunning);
    }

    // room_bookings: no bottleneck. A request arrives every 30 ms and takes well under 1 ms, so the calendar's lock is
    // always free.
    static readonly Dictionary<ulong, ulong> Calendar = new();

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void BookRoom(ulong request) {
        ulong booking = ParseMessage(request);
        lock (Calendar) Calendar[booking % 100] = booking;
        CountResult(SaveRecord(booking));
    }

    static async Task AcceptBookings() {
        using var arrivals = new PeriodicTimer(TimeSpan.FromMilliseconds(30));
        while (await arrivals.WaitForNextTickAsync()) _ = Task.Run(() => BookRoom((ulong)Environment.TickCount64));
    }

    static int Main(string[] arguments) {
        var log = new BlockingCollection<string>();
        new Thread(() => { for (;;) log.TryTake(out _, 150); }) { IsBackground = true }.Start();
        new Thread(() => { for (;; log.Add("alive")) Thread.Sleep(250); }) { IsBackground = true }.Start();
        using var metrics = new Timer(_ => Interlocked.Exchange(ref checksum, 0), null, 0, 200);
        switch (arguments[0]) {
            case "payment_events": StartPaymentEvents(); break;
            case "room_bookings": Task.Run(AcceptBookings); break;
            default: return 1;
        }
        do Thread.Sleep(1000);
        while (Interlocked.Read(ref completed) < 25);
        Console.WriteLine("ready 0");
        Thread.Sleep(Timeout.Infinite);
        return 0;
    }
}
