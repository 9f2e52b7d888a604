// The fifth set of held-out services, with one planted bottleneck each. The argument chooses one.
using System;
using System.Runtime.CompilerServices;
using System.Threading;
using System.Threading.Tasks;

static class Fifth {
    static long completed, checksum;

    static void CountResult(ulong result) {
        Interlocked.Add(ref checksum, (long)result);
        Interlocked.Increment(ref completed);
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static ulong ParseMessage(ulong value) {
        for (uint round = 0; round < 40_000; round++) value = (value ^ value >> 31) * 0x9E3779B97F4A7C15 + round;
        return value;
    }

    // geofences: two tasks on the thread pool test each vehicle position against every edge of every zone.
    static readonly float[] Longitudes = new float[500_000], Latitudes = new float[500_000];

    [MethodImpl(MethodImplOptions.NoInlining)]
    static ulong CountCrossings(float longitude, float latitude) {
        ulong crossings = 0;
        for (int end = 1; end < Longitudes.Length; end++) {
            float rise = Latitudes[end] - Latitudes[end - 1], run = Longitudes[end] - Longitudes[end - 1];
            float share = (latitude - Latitudes[end - 1]) / rise;
            if (share >= 0 && share < 1 && longitude < Longitudes[end - 1] + share * run) crossings++;
        }
        return crossings;
    }

    static async Task TrackVehicles() {
        for (ulong message = 0; ; message++) {
            ulong position = await Task.Run(() => ParseMessage(message));
            CountResult(CountCrossings(position % 97 / 97f, position % 89 / 89f));
        }
    }

    static void StartGeofences() {
        for (int vertex = 0; vertex < Longitudes.Length; vertex++) {
            (Latitudes[vertex], Longitudes[vertex]) = MathF.SinCos(vertex / 100f);
        }
        for (int partition = 0; partition < 2; partition++) _ = Task.Run(TrackVehicles);
    }

    // outbox: the relay sleeps 25 ms after each batch of 10 events, even when more are waiting. The outbox is
    // full, so the threads that add to it block.
    static readonly SemaphoreSlim Room = new(40), Pending = new(0);
    static long batches;

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void WaitForNextBatch() {
        Thread.Sleep(25);
        // Counting afterwards keeps the sleep from becoming a tail call.
        Interlocked.Increment(ref batches);
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static ulong PublishEvent(ulong value) {
        for (uint round = 0; round < 100_000; round++) value = (value ^ value >> 29) * 0xBF58476D1CE4E5B9 + round;
        return value;
    }

    static void RelayEvents() {
        for (;; WaitForNextBatch()) {
            for (int index = 0; index < 10 && Pending.Wait(0); index++) {
                CountResult(PublishEvent((ulong)batches));
                Room.Release();
            }
        }
    }

    static void AddEvents() {
        for (ulong order = 0; ; Pending.Release()) {
            order = ParseMessage(order);
            Room.Wait();
        }
    }

    static void StartOutbox() {
        for (int thread = 0; thread < 3; thread++) new Thread(AddEvents).Start();
        new Thread(RelayEvents).Start();
    }

    static int Main(string[] arguments) {
        var shutdown = new ManualResetEvent(false);
        new Thread(() => shutdown.WaitOne()) { IsBackground = true }.Start();
        new Thread(() => { for (;;) Thread.Sleep(200); }) { IsBackground = true }.Start();
        using var metrics = new Timer(_ => Interlocked.Exchange(ref checksum, 0), null, 0, 125);
        switch (arguments[0]) {
            case "geofences": StartGeofences(); break;
            case "outbox": StartOutbox(); break;
            default: return 1;
        }
        do Thread.Sleep(1000);
        while (Interlocked.Read(ref completed) < 100);
        Console.WriteLine("ready 0");
        shutdown.WaitOne();
        return 0;
    }
}
