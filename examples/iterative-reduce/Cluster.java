import corona.api.Containers;
import corona.api.apiConstants;
import corona.files.Files;
import corona.files.filesConstants;
import java.io.ByteArrayInputStream;
import java.nio.ByteBuffer;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.security.MessageDigest;
import java.security.cert.CertificateFactory;
import java.util.HexFormat;
import java.util.UUID;
import java.util.function.Function;
import javax.net.ssl.HttpsURLConnection;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManagerFactory;
import org.apache.thrift.TException;
import org.apache.thrift.protocol.TBinaryProtocol;
import org.apache.thrift.protocol.TProtocol;
import org.apache.thrift.transport.THttpClient;
import org.apache.thrift.transport.TTransportException;

/** Calls a corona cluster's HTTP port with Thrift's standard client, and retries round-robin across the managers. */
final class Cluster {
  private static final long RETRY_TIMEOUT_MS = 60_000;

  interface Call<C, R> {
    R invoke(C client) throws TException;
  }

  private final String[] addresses = getRequiredEnv("CORONA_ADDR").split(",");
  private final String token = getRequiredEnv("CORONA_TOKEN");
  private int addressIndex;

  Cluster() throws Exception {
    var pem = new ByteArrayInputStream(getRequiredEnv("CORONA_CA_PEM").getBytes());
    var trustStore = KeyStore.getInstance(KeyStore.getDefaultType());
    trustStore.load(null);
    trustStore.setCertificateEntry("corona", CertificateFactory.getInstance("X.509").generateCertificate(pem));
    var trustManagerFactory = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
    trustManagerFactory.init(trustStore);
    var tlsContext = SSLContext.getInstance("TLS");
    tlsContext.init(null, trustManagerFactory.getTrustManagers(), null);
    HttpsURLConnection.setDefaultSSLSocketFactory(tlsContext.getSocketFactory());
  }

  static String getRequiredEnv(String name) {
    String value = System.getenv(name);
    if (value == null) {
      throw new IllegalStateException("environment variable " + name + " is not set");
    }
    return value;
  }

  <R> R callContainers(Call<Containers.Client, R> call) throws TException, InterruptedException {
    return callWithRetry(apiConstants.CONTAINERS_PATH, Containers.Client::new, call);
  }

  /** Uploads content, unless the manager already stores it, and returns its SHA-256. */
  String uploadFile(byte[] content) throws TException, InterruptedException, GeneralSecurityException {
    String digest = HexFormat.of().formatHex(MessageDigest.getInstance("SHA-256").digest(content));
    int offset = 0;
    do {
      int chunkOffset = offset;
      int length = Math.min(content.length - chunkOffset, filesConstants.MAX_PIECE_BYTES);
      offset = callWithRetry(filesConstants.FILES_PATH, Files.Client::new,
          client -> (int) client.upload(digest, content.length, chunkOffset, ByteBuffer.wrap(content, chunkOffset, length)));
    } while (offset < content.length);
    return digest;
  }

  private <C, R> R callWithRetry(String path, Function<TProtocol, C> clientFactory, Call<C, R> call)
      throws TException, InterruptedException {
    String callId = UUID.randomUUID().toString();
    long deadline = System.currentTimeMillis() + RETRY_TIMEOUT_MS;
    while (true) {
      try (var transport = new THttpClient("https://" + addresses[addressIndex] + path)) {
        transport.setCustomHeader("Authorization", "Bearer " + token);
        transport.setCustomHeader("Corona-Call-Id", callId);
        transport.setConnectTimeout(3_000);
        transport.setReadTimeout(45_000);
        return call.invoke(clientFactory.apply(new TBinaryProtocol(transport)));
      } catch (TTransportException e) {
        if (String.valueOf(e.getMessage()).contains("Response code: 4") || System.currentTimeMillis() > deadline) {
          throw e;
        }
      }
      addressIndex = (addressIndex + 1) % addresses.length;
      Thread.sleep(100);
    }
  }
}
