// The sixth set of held-out services, with one planted bottleneck each. The argument chooses one.
using System;
using System.Runtime.CompilerServices;
using System.Threading;
using System.Threading.Tasks;

static class Sixth {
    static long completed, checksum;

    static void CountResult(ulong result) {
        Interlocked.Add(ref checksum, (long)result);
        Interlocked.Increment(ref completed);
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static ulong ParseMessage(ulong value) {
        for (uint round = 0; round < 60_000; round++) value = (value ^ value >> 31) * 0x9E3779B97F4A7C15 + round;
        return value;
    }

    // spreadsheet: each edit recalculates every cell of a shared sheet, under the sheet's lock.
    static readonly double[] Cells = new double[250_000];

    [MethodImpl(MethodImplOptions.NoInlining)]
    static ulong ApplyEdit(ulong edit) {
        lock (Cells) {
            Cells[0] = edit % 1000;
            for (int cell = 1; cell < Cells.Length; cell++) Cells[cell] = Math.Sqrt(Cells[cell - 1] + cell);
            return (ulong)Cells[Cells.Length - 1];
        }
    }

    static void ServeEditor() {
        for (ulong message = 0; ; message++) CountResult(ApplyEdit(ParseMessage(message)));
    }

    static void StartSpreadsheet() {
        for (int editor = 0; editor < 4; editor++) new Thread(ServeEditor).Start();
    }

    // parking_meters: no bottleneck. Each of four meters reports every 200 ms, and a report takes well under 1 ms.
    static readonly SemaphoreSlim Reports = new(0);

    static async Task ReceiveReports(int meter) {
        await Task.Delay(50 * meter);
        using var timer = new PeriodicTimer(TimeSpan.FromMilliseconds(200));
        while (await timer.WaitForNextTickAsync()) Reports.Release();
    }

    static async Task StoreReports() {
        for (ulong report = 0; ; report++) {
            await Reports.WaitAsync();
            CountResult(ParseMessage(report));
        }
    }

    static void StartParkingMeters() {
        for (int meter = 0; meter < 4; meter++) _ = ReceiveReports(meter);
        _ = StoreReports();
    }

    static int Main(string[] arguments) {
        var shutdown = new ManualResetEvent(false);
        new Thread(() => shutdown.WaitOne()) { IsBackground = true }.Start();
        new Thread(() => { for (;;) Thread.Sleep(250); }) { IsBackground = true }.Start();
        using var metrics = new Timer(_ => Interlocked.Exchange(ref checksum, 0), null, 0, 150);
        switch (arguments[0]) {
            case "spreadsheet": StartSpreadsheet(); break;
            case "parking_meters": StartParkingMeters(); break;
            default: return 1;
        }
        do Thread.Sleep(1000);
        while (Interlocked.Read(ref completed) < 35);
        Console.WriteLine("ready 0");
        shutdown.WaitOne();
        return 0;
    }
}
