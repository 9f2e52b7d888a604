import java.net.*;
import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.atomic.AtomicLong;

/** The fifth set of held-out services, with one planted bottleneck each. The argument chooses one. */
public class Fifth {
    static final long MULTIPLIER = 0x9E3779B97F4A7C15L;
    static final AtomicLong COMPLETED = new AtomicLong(), CHECKSUM = new AtomicLong();

    static void countResult(long result) {
        CHECKSUM.addAndGet(result);
        COMPLETED.incrementAndGet();
    }

    static long parseRequest(long value) {
        for (int round = 0; round < 50_000; round++) value = (value ^ value >>> 31) * MULTIPLIER + round;
        return value;
    }

    interface Step {
        void run() throws Exception;
    }

    static void repeat(String name, Step step) {
        new Thread(() -> {
            try {
                for (;;) step.run();
            } catch (Exception error) {
                error.printStackTrace();
                Runtime.getRuntime().halt(1);
            }
        }, name).start();
    }

    /** ad_budgets: a synchronized method adds up all recent spending, weighted by age, before it allows a bid. */
    static final double[] SPENDING = new double[400_000];
    static int bids;

    static synchronized boolean reserveBudget(long price) {
        double spent = 0;
        for (double amount : SPENDING) spent = spent * 0.99999 + amount;
        boolean isAllowed = spent + price < 1e9;
        SPENDING[bids++ % SPENDING.length] = isAllowed ? price : 0;
        return isAllowed;
    }

    static void adBudgets() {
        Arrays.fill(SPENDING, 500);
        for (int bidder = 0; bidder < 5; bidder++) {
            repeat("bidder", () -> countResult(reserveBudget(parseRequest(System.nanoTime()) & 1023) ? 1 : 0));
        }
    }

    /** value_at_risk: a pool simulates equal shares of the scenarios, then one thread ranks every loss by counting. */
    static final int SCENARIOS = 6_000;

    static void simulateLosses(long[] losses, int first, int end, long portfolio) {
        for (int scenario = first; scenario < end; scenario++) {
            long price = portfolio + scenario;
            for (int day = 0; day < 600; day++) price = (price ^ price >>> 31) * MULTIPLIER + day;
            losses[scenario] = price >>> 8;
        }
    }

    static long findPercentile(long[] losses) {
        long percentile = 0;
        for (long loss : losses) {
            long rank = 0;
            for (long other : losses) if (other < loss) rank++;
            if (rank == SCENARIOS * 99 / 100) percentile = loss;
        }
        return percentile;
    }

    static void valueAtRisk() {
        ExecutorService pool = Executors.newFixedThreadPool(2);
        long[] losses = new long[SCENARIOS];
        repeat("report", () -> {
            long portfolio = System.nanoTime();
            pool.invokeAll(List.of(
                    Executors.callable(() -> simulateLosses(losses, 0, SCENARIOS / 2, portfolio)),
                    Executors.callable(() -> simulateLosses(losses, SCENARIOS / 2, SCENARIOS, portfolio))));
            countResult(findPercentile(losses));
        });
    }

    /** sanctions: two workers compute the edit distance from each payee's name to every name on a list. */
    static int findClosestName(byte[][] names, byte[] payee) {
        int closest = Integer.MAX_VALUE;
        int[] row = new int[payee.length + 1];
        for (byte[] name : names) {
            for (int column = 0; column < row.length; column++) row[column] = column;
            for (byte letter : name) {
                int diagonal = row[0]++;
                for (int column = 1; column < row.length; column++) {
                    int replaced = diagonal + (letter == payee[column - 1] ? 0 : 1);
                    diagonal = row[column];
                    row[column] = Math.min(replaced, Math.min(diagonal, row[column - 1]) + 1);
                }
            }
            closest = Math.min(closest, row[payee.length]);
        }
        return closest;
    }

    static void sanctions() {
        byte[][] names = new byte[3_000][20];
        Random random = new Random(1);
        for (byte[] name : names) random.nextBytes(name);
        BlockingQueue<byte[]> payees = new LinkedBlockingQueue<>(16);
        BlockingQueue<Integer> distances = new LinkedBlockingQueue<>(16);
        repeat("receiver", () -> payees.put(Long.toString(parseRequest(System.nanoTime())).getBytes()));
        for (int worker = 0; worker < 2; worker++) {
            repeat("screener", () -> distances.put(findClosestName(names, payees.take())));
        }
        repeat("publisher", () -> countResult(distances.take()));
    }

    public static void main(String[] arguments) throws Exception {
        Executors.newScheduledThreadPool(1).scheduleWithFixedDelay(COMPLETED::get, 0, 80, TimeUnit.MILLISECONDS);
        ((ThreadPoolExecutor) Executors.newFixedThreadPool(2)).prestartAllCoreThreads();
        ServerSocket admin = new ServerSocket(0, 1, InetAddress.getLoopbackAddress());
        repeat("admin", () -> admin.accept().close());
        repeat("heartbeat", () -> Thread.sleep(250));
        switch (arguments[0]) {
            case "ad_budgets" -> adBudgets();
            case "value_at_risk" -> valueAtRisk();
            case "sanctions" -> sanctions();
            default -> System.exit(1);
        }
        do Thread.sleep(1000);
        while (COMPLETED.get() < 20);
        System.out.println("ready 0");
        Thread.currentThread().join();
    }
}
