// Managed [COMMAND…]: does what its arguments say, or else what each line of its input says.
using System;
using System.Collections.Generic;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Text.RegularExpressions;
using System.Threading;
using static System.Runtime.CompilerServices.MethodImplOptions;

namespace Shop;

// With the header that every object has, these take 64 and 256 bytes.
[StructLayout(LayoutKind.Sequential, Size = 48)] struct Small { }
[StructLayout(LayoutKind.Sequential, Size = 240)] struct Big { }
class Order { public Small Contents; }
class Invoice { public Big Contents; }
class Basket { public Big Contents; }
class Customer { public Big Contents; }

interface IPriced { int Price(); }
class Book : IPriced { public int Price() => 1; }
class Lamp : IPriced { public int Price() => 2; }
class Rug : IPriced { public int Price() => 3; }
class Vase : IPriced { public int Price() => 4; }

static class Program
{
    const long Ms = 1_000_000;
    const int Mib = 1 << 20;
    static object latest;
    static uint noise;
    static readonly List<object[]> kept = new();

    struct Timespec { public long Seconds, Nanos; }
    [DllImport("libc")] static extern int clock_gettime(int clock, out Timespec time);

    static long Clock(int clock)
    {
        clock_gettime(clock, out var time);
        return time.Seconds * 1000 * Ms + time.Nanos;
    }

    static long CpuTime() => Clock(3);

    static void Tell(string name, long figure) => Console.WriteLine(name + " " + figure);

    [MethodImpl(NoInlining)]
    static long Seventy(long wanted)
    {
        long start = CpuTime();
        uint value = 1;
        do for (int round = 0; round < 200_000; round++) value = value * 31 + 7;
        while (CpuTime() - start < wanted);
        noise = value;
        return CpuTime() - start;
    }

    [MethodImpl(NoInlining)]
    static long Thirty(long wanted)
    {
        long start = CpuTime();
        uint value = 1;
        do for (int round = 0; round < 200_000; round++) value = value * 37 + 5;
        while (CpuTime() - start < wanted);
        noise = value;
        return CpuTime() - start;
    }

    // So many calls that the runtime compiles each method anew while it is being measured.
    [MethodImpl(NoInlining)]
    static void Split(long ms)
    {
        long seventy = 0, thirty = 0;
        for (int round = 0; round < 100; round++)
        {
            seventy += Seventy(ms * Ms * 7 / 1000);
            thirty += Thirty(ms * Ms * 3 / 1000);
        }
        Tell("seventy", seventy);
        Tell("thirty", thirty);
    }

    // A method of the framework that is called only once stays as it was precompiled.
    [MethodImpl(NoInlining)]
    static void CallBack(long ms)
    {
        long used = 0;
        new Regex("a").Replace("a", _ => (used = Thirty(ms * Ms)).ToString());
        Tell("used", used);
    }

    // With several types at one call site, the runtime sends each call through a resolve stub.
    [MethodImpl(NoInlining | AggressiveOptimization)]
    static int SumPrices(IPriced[] goods)
    {
        int sum = 0;
        foreach (IPriced item in goods) sum += item.Price();
        return sum;
    }

    [MethodImpl(NoInlining | AggressiveOptimization)]
    static void Dispatch(long ms)
    {
        var goods = new IPriced[40_000];
        IPriced[] kinds = { new Book(), new Lamp(), new Rug(), new Vase() };
        for (int index = 0; index < goods.Length; index++) goods[index] = kinds[index % kinds.Length];
        long start = CpuTime();
        while (CpuTime() - start < ms * Ms) noise = (uint)SumPrices(goods);
        Tell("dispatched", CpuTime() - start);
    }

    // Returns the address that it returns to, from the frame record above its variable.
    [MethodImpl(NoInlining | NoOptimization)]
    static unsafe long ReturnAddress(long* callersVariable)
    {
        long variable = 0;
        long* record = &variable;
        while (*record <= (long)callersVariable || *record > (long)callersVariable + 256) record++;
        return record[1];
    }

    [MethodImpl(NoInlining | NoOptimization)]
    static unsafe long AddressInBystander()
    {
        long variable = 0;
        return ReturnAddress(&variable);
    }

    // The runtime replaces it in its loop. Its first frame then holds what earlier calls may leave in
    // uninitialized variables: records with its caller's frame pointer that return into another method.
    [MethodImpl(NoInlining)]
    static unsafe long Total(long wanted, long* callersVariable)
    {
        Big stale = default;
        long* words = (long*)&stale, record = words + sizeof(Big) / 8;
        while (*record <= (long)callersVariable || *record > (long)callersVariable + 256) record++;
        long* pair = words + (long)words / 8 % 2;
        pair[0] = record[0];
        pair[1] = AddressInBystander();
        long start = CpuTime();
        uint value = 1;
        do for (int round = 0; round < 200_000; round++) value = value * 31 + 7;
        while (CpuTime() - start < wanted);
        noise = value;
        return CpuTime() - start;
    }

    [MethodImpl(NoInlining | NoOptimization)]
    static unsafe void Checkout(long ms)
    {
        long variable = 0;
        Tell("total", Total(ms * Ms, &variable));
    }

    [MethodImpl(NoInlining)]
    static void Doze(int ms)
    {
        long start = Clock(1);
        Thread.Sleep(ms);
        Tell("slept", Clock(1) - start);
    }

    [MethodImpl(NoInlining)]
    static void TakeOrder() => latest = new Order();

    [MethodImpl(NoInlining)]
    static void Bill() => latest = new Invoice();

    // The two types alternate, which would mislead a sampler with a fixed stride.
    [MethodImpl(NoInlining)]
    static void Allocate(long mib)
    {
        long rounds = mib * Mib / (6 * 64 + 256);
        for (long round = 0; round < rounds; round++)
        {
            for (int order = 0; order < 6; order++) TakeOrder();
            Bill();
        }
        Tell("orders", rounds * 6 * 64);
        Tell("invoices", rounds * 256);
    }

    // Each survivor lies between objects that die, so that the collector moves it.
    [MethodImpl(NoInlining)]
    static void Keep<T>(int mib) where T : new()
    {
        var objects = new object[mib * Mib / 256];
        kept.Add(objects);
        for (int index = 0; index < objects.Length; index++)
        {
            objects[index] = new T();
            Bill();
        }
    }

    [MethodImpl(NoInlining)]
    static void Drop() => kept.RemoveAt(kept.Count - 1);

    // Customers stay, baskets die old, invoices die young, and buffers die in the heap of large objects.
    static void Age(int mib, bool isBlocking)
    {
        Keep<Customer>(mib);
        Keep<Basket>(mib);
        for (int index = 0; index < mib; index++) latest = new byte[Mib];
        Bill();
        for (int round = 0; round < 2; round++) GC.Collect(2, GCCollectionMode.Forced, true, true);
        Drop();
        long before = GC.GetGCMemoryInfo(GCKind.Background).Index;
        GC.Collect(2, GCCollectionMode.Forced, isBlocking);
        while (!isBlocking && GC.GetGCMemoryInfo(GCKind.Background).Index == before) Thread.Sleep(5);
        Tell("each", (long)mib * Mib);
    }

    // One blocking collection: the runtime's figure for its pause, and the call's elapsed time.
    static void Collect()
    {
        long paused = GC.GetTotalPauseDuration().Ticks, start = Clock(1);
        GC.Collect(2, GCCollectionMode.Forced, true);
        long elapsed = Clock(1) - start;
        Tell("paused", (GC.GetTotalPauseDuration().Ticks - paused) * 100);
        Tell("elapsed", elapsed);
    }

    static void Obey(string command)
    {
        string[] words = command.Split(':');
        int amount = words.Length > 1 ? int.Parse(words[1]) : 0;
        switch (words[0])
        {
            case "split": Split(amount); break;
            case "callback": CallBack(amount); break;
            case "dispatch": Dispatch(amount); break;
            case "checkout": Checkout(amount); break;
            case "doze": Doze(amount); break;
            case "allocate": Allocate(amount); break;
            case "age": Age(amount, true); break;
            case "age-in-background": Age(amount, false); break;
            case "collections": Tell("collections", GC.CollectionCount(amount)); break;
            case "collect": Collect(); break;
            default: throw new ArgumentException(command);
        }
    }

    static void Main(string[] commands)
    {
        foreach (string command in commands) Obey(command);
        if (commands.Length > 0) return;
        Tell("ready", Environment.ProcessId);
        while (Console.ReadLine() is string line) Obey(line);
    }
}
