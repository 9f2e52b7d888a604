// The seventh set of held-out services, with one planted bottleneck each. The argument chooses one.
using System;
using System.Runtime.CompilerServices;
using System.Threading;
using System.Threading.Tasks;

static class Seventh {
    static long completed, checksum;

    static void CountResult(ulong result) {
        Interlocked.Add(ref checksum, (long)result);
        Interlocked.Increment(ref completed);
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static ulong LoadOrders(ulong value) {
        for (uint round = 0; round < 200_000; round++) value = (value ^ value >> 31) * 0x9E3779B97F4A7C15 + round;
        return value;
    }

    // picking_waves: a task plans the route in each of a warehouse's two zones. The time grows with the square of the
    // number of stops, and one zone has more than twice as many.
    [MethodImpl(MethodImplOptions.NoInlining)]
    static ulong PlanRoute(ulong length, uint stops) {
        for (uint from = 0; from < stops; from++) {
            for (uint to = 0; to < stops; to++) length = (length ^ length >> 31) * 0x9E3779B97F4A7C15 + to;
        }
        return length;
    }

    static async Task ReleaseWaves() {
        for (ulong wave = 0; ; wave++) {
            ulong orders = LoadOrders(wave);
            ulong[] routes = await Task.WhenAll(Task.Run(() => PlanRoute(orders, 1_700)),
                                                Task.Run(() => PlanRoute(orders, 4_000)));
            CountResult(routes[0] + routes[1]);
        }
    }

    // purchase_orders: the writer builds each EDI document by adding one segment at a time to a string, which copies
    // the string each time.
    static readonly SemaphoreSlim Loaded = new(0), Room = new(8);

    [MethodImpl(MethodImplOptions.NoInlining)]
    static string JoinSegments(int segments) {
        string document = "";
        for (int segment = 0; segment < segments; segment++) document += "PO1*1*12*EA*9.25**VP*A1~";
        return document;
    }

    static void ReadOrders() {
        for (ulong order = 0; ; order++) {
            Room.Wait();
            Interlocked.Add(ref checksum, (long)LoadOrders(order));
            Loaded.Release();
        }
    }

    static void WriteDocuments() {
        for (;;) {
            Loaded.Wait();
            Room.Release();
            CountResult((ulong)JoinSegments(1_500).Length);
        }
    }

    static void StartPurchaseOrders() {
        new Thread(ReadOrders).Start();
        new Thread(WriteDocuments).Start();
    }

    static int Main(string[] arguments) {
        var shutdown = new ManualResetEvent(false);
        new Thread(() => shutdown.WaitOne()) { IsBackground = true }.Start();
        new Thread(() => { for (;;) Thread.Sleep(200); }) { IsBackground = true }.Start();
        using var metrics = new Timer(_ => Interlocked.Exchange(ref checksum, 0), null, 0, 180);
        switch (arguments[0]) {
            case "picking_waves": Task.Run(ReleaseWaves); break;
            case "purchase_orders": StartPurchaseOrders(); break;
            default: return 1;
        }
        do Thread.Sleep(1000);
        while (Interlocked.Read(ref completed) < 50);
        Console.WriteLine("ready 0");
        shutdown.WaitOne();
        return 0;
    }
}
