import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyStore;
import java.security.SecureRandom;
import java.time.Instant;
import java.time.ZoneId;
import java.util.logging.Logger;
import javax.crypto.Cipher;
import javax.net.ssl.TrustManagerFactory;
import javax.net.ssl.X509TrustManager;

public class Work {
    public static void main(String[] args) throws Exception {
        System.out.println("home: " + Path.of(System.getProperty("user.home")).isAbsolute());

        var trust = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
        trust.init((KeyStore) null);
        int authorities = ((X509TrustManager) trust.getTrustManagers()[0]).getAcceptedIssuers().length;
        System.out.println("public CAs: " + (authorities > 50) + " " + authorities);
        System.out.println(Cipher.getMaxAllowedKeyLength("AES") + " " + new SecureRandom().getAlgorithm());
        System.out.println("log handlers: " + Logger.getLogger("").getHandlers().length);
        System.out.println("Tokyo: " + Instant.EPOCH.atZone(ZoneId.of("Asia/Tokyo")).getHour());

        Files.writeString(Path.of("grüße"), "");
        var child = new ProcessBuilder("bash", "-c", "echo child: gr*").inheritIO().start();
        System.exit(child.waitFor());
    }
}
