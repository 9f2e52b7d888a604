// Traced [COMMAND…]: calls whose counts and callers are known. Without arguments it reads commands from its input.
using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.Runtime.CompilerServices;
using System.Threading;
using System.Threading.Tasks;

namespace Depot;

class Shelf<T>
{
    T item;
    public void Put(T value) => item = value;
    public T Item => item;
}

static class Setup
{
    [ModuleInitializer]
    internal static void BeforeMain() => Program.Tiny(0);
}

static class Program
{
    static object latest;

    static void Tell(string name, long figure) => Console.WriteLine(name + " " + figure);

    // The compiler would inline this.
    internal static int Tiny(int value) => value + 1;

    static int Fibonacci(int number) => number < 2 ? number : Fibonacci(number - 1) + Fibonacci(number - 2);

    // It would turn these calls into jumps, and the last into a loop.
    [MethodImpl(MethodImplOptions.AggressiveOptimization)]
    static int Forward(int value) => Tiny(value);

    [MethodImpl(MethodImplOptions.AggressiveOptimization)]
    static void Nap(int milliseconds) => Thread.Sleep(milliseconds);

    [MethodImpl(MethodImplOptions.AggressiveOptimization)]
    static int CountDown(int left) => left == 0 ? 0 : CountDown(left - 1);

    static double Blend(double a, double b, double c, double d, double e, double f, double g, double h, long i) =>
        a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g + 8 * h + i;

    // It runs for long enough to be replaced on the stack, and for its callees to be compiled again.
    static long Loop(int rounds)
    {
        long sum = 0;
        for (int round = 0; round < rounds; round++) sum += Forward(round) + (long)Blend(1, 1, 1, 1, 1, 1, 1, 1, round);
        return sum;
    }

    static void Fail(int depth)
    {
        if (depth == 0) throw new InvalidOperationException();
        Fail(depth - 1);
    }

    static void CleanUp() { }
    static void Recover() { }
    static void Proceed() { }

    static void Guard()
    {
        try { Fail(3); }
        finally { CleanUp(); }
    }

    static void Rethrow()
    {
        try { Guard(); }
        catch (InvalidOperationException) { throw; }
    }

    static void Handle()
    {
        try { Rethrow(); }
        catch (InvalidOperationException) { Recover(); }
        Proceed();
    }

    static void Parse()
    {
        try { int.Parse("x"); }
        catch (FormatException) { }
    }

    static IEnumerable<int> Numbers(int count)
    {
        for (int number = 0; number < count; number++) yield return Tiny(number);
    }

    static async Task FetchAsync() => await Task.Delay(1);

    static long Price(long microseconds)
    {
        var watch = Stopwatch.StartNew();
        while (watch.Elapsed.TotalMicroseconds < microseconds) Thread.SpinWait(100);
        return watch.Elapsed.Ticks * 100;
    }

    static async Task<long> CheckoutAsync()
    {
        await FetchAsync();
        await FetchAsync();
        return Price(2000);
    }

    static void Work(int rounds)
    {
        Tell("sum", Loop(rounds));
        for (int round = 0; round < 100; round++) Handle();
    }

    static void Round()
    {
        var threads = new[] { new Thread(() => Work(1_000_000)), new Thread(() => Work(1_000_000)) };
        foreach (var thread in threads) thread.Start();
        foreach (var thread in threads) thread.Join();
        Fibonacci(20);
        CountDown(50);
        Nap(50);
        new Shelf<int>().Put(1);
        new Shelf<string>().Put("a");
        new Shelf<object>().Put(null);
        foreach (int number in Numbers(7)) Proceed();
    }

    static void Run(string command)
    {
        int count = command.Contains(':') ? int.Parse(command.Split(':')[1]) : 0;
        long figure = 0;
        switch (command.Split(':')[0])
        {
            case "round": Round(); break;
            case "loop": figure = Loop(count); break;
            case "time":
                Loop(count);
                var watch = Stopwatch.StartNew();
                Loop(count);
                figure = watch.Elapsed.Ticks * 100;
                break;
            case "checkout": while (count-- > 0) figure += CheckoutAsync().Result; break;
            case "throw": while (count-- > 0) { Handle(); Parse(); Parse(); Parse(); } break;
            case "allocate": while (count-- > 0) latest = new byte[1000]; break;
        }
        Tell("done", figure);
    }

    static void Main(string[] commands)
    {
        foreach (string command in commands) Run(command);
        if (commands.Length > 0) return;
        Tell("ready", Environment.ProcessId);
        while (Console.ReadLine() is string command) Run(command);
    }
}
