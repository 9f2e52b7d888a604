// An ASP.NET service with planted faults. It prints its port, and ends with its input.
using System;
using System.Collections.Generic;
using System.Linq;
using System.Runtime.CompilerServices;
using System.Threading;
using System.Threading.Tasks;
using Microsoft.AspNetCore.Builder;
using Microsoft.Extensions.Logging;

var builder = WebApplication.CreateBuilder(args);
builder.Logging.ClearProviders();
var app = builder.Build();
app.MapGet("/checkout", Store.CheckoutAsync);
app.MapGet("/lock", Store.PostOrder);
app.MapGet("/monitor", Store.PostRefund);
app.MapGet("/new-lock", Store.PostStock);
app.MapGet("/semaphore", Store.PostInvoice);
app.MapGet("/wait", Store.LookUpRate);
app.MapGet("/leak", Store.LogIn);
app.MapGet("/throw", Store.ReadQuantities);
app.Urls.Add("http://127.0.0.1:0");
ThreadPool.SetMinThreads(32, 32);
await app.StartAsync();
Console.WriteLine("port " + new Uri(app.Urls.First()).Port);
Console.In.ReadToEnd();

class Visit
{
    public readonly byte[] State = new byte[20_000];
}

static class Store
{
    const MethodImplOptions Kept = MethodImplOptions.NoInlining;
    static readonly object orders = new(), refunds = new();
#if HAS_LOCK
    static readonly Lock stock = new();
#else
    static readonly object stock = new();
#endif
    static readonly SemaphoreSlim invoices = new(1);
    static readonly List<Visit> visits = new();
    static object latest;

    static async Task FetchAsync() => await Task.Delay(10);

    [MethodImpl(Kept)]
    static long Price()
    {
        long sum = 1;
        for (int item = 1; item < 300_000; item++) sum += sum * item % 1_000_003; // hot
        return sum;
    }

    public static async Task<long> CheckoutAsync()
    {
        await FetchAsync();
        return Price();
    }

    [MethodImpl(Kept)]
    public static void PostOrder()
    {
        lock (orders) Thread.Sleep(5);
    }

    [MethodImpl(Kept)]
    public static void PostRefund()
    {
        Monitor.Enter(refunds);
        Thread.Sleep(5);
        Monitor.Exit(refunds);
    }

    [MethodImpl(Kept)]
    public static void PostStock()
    {
        lock (stock) Thread.Sleep(5);
    }

    [MethodImpl(Kept)]
    public static void PostInvoice()
    {
        invoices.Wait();
        Thread.Sleep(5);
        invoices.Release();
    }

    [MethodImpl(Kept)]
    public static int LookUpRate()
    {
        FetchAsync().Wait();
        return 7;
    }

    [MethodImpl(Kept)]
    public static void LogIn()
    {
        lock (visits) visits.Add(new Visit());
        for (int page = 0; page < 50; page++) latest = new string('x', 2000);
    }

    [MethodImpl(Kept)]
    public static int ReadQuantities()
    {
        try { return int.Parse("many"); }
        catch (FormatException) { return 0; }
    }
}
