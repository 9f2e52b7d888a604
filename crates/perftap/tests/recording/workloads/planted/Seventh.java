import java.io.*;
import java.net.*;
import java.util.concurrent.*;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;

/** The seventh set of held-out services, with one planted bottleneck each. The argument chooses one. */
public class Seventh {
    static final long MULTIPLIER = 0x9E3779B97F4A7C15L;
    static final AtomicLong COMPLETED = new AtomicLong(), CHECKSUM = new AtomicLong();

    static void countResult(long result) {
        CHECKSUM.addAndGet(result);
        COMPLETED.incrementAndGet();
    }

    static long decodeEvent(long value) {
        for (int round = 0; round < 70_000; round++) value = (value ^ value >>> 31) * MULTIPLIER + round;
        return value;
    }

    static long encodeRecord(long value) {
        for (int round = 0; round < 250_000; round++) value = (value ^ value >>> 29) * MULTIPLIER + round;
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

    /** publisher_confirms: the publisher waits 5 ms for the broker to confirm each message before the next. */
    static int awaitConfirm(InputStream broker) throws IOException {
        int reply = broker.read();
        if (reply < 0) throw new EOFException();
        return reply;
    }

    /** A process that is not a descendant. It exits when the connection closes. */
    static void runBroker(int port) throws Exception {
        try (Socket client = new Socket(InetAddress.getLoopbackAddress(), port)) {
            client.setTcpNoDelay(true);
            while (client.getInputStream().read() >= 0) {
                Thread.sleep(5);
                client.getOutputStream().write(1);
            }
        }
    }

    static Socket connectToBroker() throws Exception {
        try (ServerSocket listener = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
            String java = System.getProperty("java.home") + "/bin/java", port = "" + listener.getLocalPort();
            String classes = System.getProperty("java.class.path");
            new ProcessBuilder("setsid", "--fork", java, "-Xint", "-cp", classes, "Seventh", "broker", port)
                .redirectOutput(ProcessBuilder.Redirect.DISCARD)
                .redirectError(ProcessBuilder.Redirect.DISCARD)
                .start()
                .waitFor();
            return listener.accept();
        }
    }

    static void publisherConfirms() throws Exception {
        Socket broker = connectToBroker();
        broker.setTcpNoDelay(true);
        broker.setSoTimeout(30_000);
        BlockingQueue<Long> events = new LinkedBlockingQueue<>(16);
        for (int source = 0; source < 2; source++) repeat("source", () -> events.put(decodeEvent(System.nanoTime())));
        repeat("publisher", () -> {
            broker.getOutputStream().write((int) encodeRecord(events.take()));
            countResult(awaitConfirm(broker.getInputStream()));
        });
    }

    /**
     * unique_visitors: all events are for one page, and ConcurrentHashMap.compute holds the lock of that page's bin
     * while its sketch is merged.
     */
    static long[] mergeSketch(String page, long[] sketch) {
        long value = page.hashCode();
        for (int register = 0; register < sketch.length; register++) {
            for (int round = 0; round < 50; round++) value = (value ^ value >>> 31) * MULTIPLIER + sketch[register];
            sketch[register] = value;
        }
        return sketch;
    }

    static void uniqueVisitors() {
        ConcurrentMap<String, long[]> sketches = new ConcurrentHashMap<>();
        sketches.put("/home", new long[16_384]);
        for (int consumer = 0; consumer < 4; consumer++) {
            repeat("consumer", () -> {
                long event = decodeEvent(System.nanoTime());
                countResult(event + sketches.compute("/home", Seventh::mergeSketch).length);
            });
        }
    }

    /**
     * commit_wait: the committer sleeps for the 8 ms of clock uncertainty after each transaction, instead of once
     * for a batch, while the clients wait for their commits.
     */
    static void waitOutClockUncertainty() {
        long deadline = System.nanoTime() + 8_000_000;
        for (long left; (left = deadline - System.nanoTime()) > 0;) LockSupport.parkNanos(left);
    }

    static long commit(long transaction) {
        long timestamp = encodeRecord(transaction);
        waitOutClockUncertainty();
        return timestamp;
    }

    static void commitWait() {
        ExecutorService committer = Executors.newSingleThreadExecutor();
        for (int client = 0; client < 5; client++) {
            repeat("client", () -> {
                long transaction = decodeEvent(System.nanoTime());
                countResult(committer.submit(() -> commit(transaction)).get());
            });
        }
    }

    public static void main(String[] arguments) throws Exception {
        switch (arguments[0]) {
            case "publisher_confirms" -> publisherConfirms();
            case "unique_visitors" -> uniqueVisitors();
            case "commit_wait" -> commitWait();
            case "broker" -> {
                runBroker(Integer.parseInt(arguments[1]));
                return;
            }
            default -> System.exit(1);
        }
        Executors.newScheduledThreadPool(1).scheduleAtFixedRate(COMPLETED::get, 0, 150, TimeUnit.MILLISECONDS);
        ((ThreadPoolExecutor) Executors.newFixedThreadPool(2)).prestartAllCoreThreads();
        ServerSocket admin = new ServerSocket(0, 1, InetAddress.getLoopbackAddress());
        repeat("admin", () -> admin.accept().close());
        repeat("heartbeat", () -> Thread.sleep(250));
        do Thread.sleep(1000);
        while (COMPLETED.get() < 150);
        System.out.println("ready 0");
        Thread.currentThread().join();
    }
}
