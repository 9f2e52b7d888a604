import java.io.*;
import java.net.*;
import java.security.*;
import java.text.*;
import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.atomic.AtomicLong;

/** The eighth set of held-out services, with one planted bottleneck each. The argument chooses one. */
public class Eighth {
    static final long MULTIPLIER = 0x9E3779B97F4A7C15L;
    static final AtomicLong COMPLETED = new AtomicLong(), CHECKSUM = new AtomicLong();

    static void countResult(long result) {
        CHECKSUM.addAndGet(result);
        COMPLETED.incrementAndGet();
    }

    static long parseRequest(long value) {
        for (int round = 0; round < 40_000; round++) value = (value ^ value >>> 31) * MULTIPLIER + round;
        return value;
    }

    static long writeResult(long value) {
        for (int round = 0; round < 60_000; round++) value = (value ^ value >>> 29) * MULTIPLIER + round;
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
                if (!(error instanceof EOFException)) error.printStackTrace();
                Runtime.getRuntime().halt(1);
            }
        }, name).start();
    }

    static final int HANDLERS = 6;

    /** checkout: all six handlers wait for a tax service that takes 15 ms to answer, while more carts are queued. */
    static long fetchTaxRate(DataOutputStream request, DataInputStream response, long cart) throws IOException {
        request.writeLong(cart);
        request.flush();
        return response.readLong();
    }

    /** A process that is not a descendant. It exits when a connection closes. */
    static void runTaxService(int port) throws IOException {
        for (int session = 0; session < HANDLERS; session++) {
            Socket client = new Socket(InetAddress.getLoopbackAddress(), port);
            DataInputStream requests = new DataInputStream(client.getInputStream());
            repeat("session", () -> {
                requests.readLong();
                Thread.sleep(15);
                client.getOutputStream().write(new byte[Long.BYTES]);
            });
        }
    }

    static void checkout() throws Exception {
        BlockingQueue<Long> carts = new ArrayBlockingQueue<>(32);
        try (ServerSocket listener = new ServerSocket(0, HANDLERS, InetAddress.getLoopbackAddress())) {
            String java = System.getProperty("java.home") + "/bin/java", port = "" + listener.getLocalPort();
            String classes = System.getProperty("java.class.path");
            new ProcessBuilder("setsid", "--fork", java, "-Xint", "-cp", classes, "Eighth", "tax_service", port)
                .redirectOutput(ProcessBuilder.Redirect.DISCARD)
                .redirectError(ProcessBuilder.Redirect.DISCARD)
                .start()
                .waitFor();
            for (int handler = 0; handler < HANDLERS; handler++) {
                Socket service = listener.accept();
                DataOutputStream request = new DataOutputStream(new BufferedOutputStream(service.getOutputStream()));
                DataInputStream response = new DataInputStream(new BufferedInputStream(service.getInputStream()));
                repeat("handler", () -> countResult(writeResult(fetchTaxRate(request, response, carts.take()))));
            }
        }
        repeat("acceptor", () -> carts.put(parseRequest(System.nanoTime())));
    }

    /** token_issuer: five handlers share one Signature, which is not thread-safe, and sign under its monitor. */
    static byte[] signToken(Signature signer, byte[] claims) throws SignatureException {
        synchronized (signer) {
            signer.update(claims);
            return signer.sign();
        }
    }

    static void tokenIssuer() throws GeneralSecurityException {
        KeyPairGenerator keys = KeyPairGenerator.getInstance("RSA");
        keys.initialize(2048);
        Signature signer = Signature.getInstance("SHA256withRSA");
        signer.initSign(keys.generateKeyPair().getPrivate());
        for (int handler = 0; handler < 5; handler++) {
            repeat("handler", () -> {
                byte[] claims = Long.toString(parseRequest(System.nanoTime())).getBytes();
                countResult(writeResult(signToken(signer, claims)[0]));
            });
        }
    }

    /** meter_readings: the partition's only consumer builds a new date format for each reading. */
    static long parseTimestamp(String text) throws ParseException {
        return new SimpleDateFormat("yyyy-MM-dd HH:mm:ss", Locale.ROOT).parse(text).getTime();
    }

    static void meterReadings() {
        List<String> readings = new ArrayList<>();
        for (int index = 0; index < 1000; index++) {
            readings.add(String.format("2021-03-14 09:%02d:%02d", index / 60, index % 60));
        }
        BlockingQueue<List<String>> fetched = new ArrayBlockingQueue<>(4);
        BlockingQueue<Long> totals = new ArrayBlockingQueue<>(4);
        repeat("fetcher", () -> {
            CHECKSUM.addAndGet(parseRequest(System.nanoTime()));
            fetched.put(readings);
        });
        repeat("consumer", () -> {
            long total = 0;
            for (String reading : fetched.take()) total += parseTimestamp(reading);
            totals.put(total);
        });
        repeat("writer", () -> countResult(writeResult(totals.take())));
    }

    public static void main(String[] arguments) throws Exception {
        switch (arguments[0]) {
            case "checkout" -> checkout();
            case "token_issuer" -> tokenIssuer();
            case "meter_readings" -> meterReadings();
            case "tax_service" -> {
                runTaxService(Integer.parseInt(arguments[1]));
                return;
            }
            default -> System.exit(1);
        }
        Executors.newScheduledThreadPool(2).scheduleWithFixedDelay(COMPLETED::get, 0, 200, TimeUnit.MILLISECONDS);
        ((ThreadPoolExecutor) Executors.newFixedThreadPool(3)).prestartAllCoreThreads();
        BlockingQueue<String> log = new LinkedBlockingQueue<>();
        repeat("log-flusher", () -> log.poll(100, TimeUnit.MILLISECONDS));
        repeat("heartbeat", () -> {
            Thread.sleep(300);
            log.put("alive");
        });
        // The JIT compiler needs a core of its own at first.
        do Thread.sleep(500);
        while (COMPLETED.get() < 600);
        System.out.println("ready 0");
        Thread.currentThread().join();
    }
}
