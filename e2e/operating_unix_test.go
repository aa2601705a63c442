//go:build e2e && unix

package e2e

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/llamada/llamada/internal/billing/money"
	"github.com/llamada/llamada/internal/testutil"
)

func (d *deployment) readFile(name string) string {
	return string(testutil.Must(os.ReadFile(filepath.Join(d.directory, name))))
}

func (d *deployment) writeFile(name, text string) {
	requireNoError(d, os.WriteFile(filepath.Join(d.directory, name), []byte(text), 0o600))
}

// reloadConfig writes config, sends SIGHUP, and waits for a new occurrence of expectedLog in the gateway's log.
func (g *gatewayProcess) reloadConfig(config, expectedLog string) {
	g.Helper()
	initialCount := strings.Count(g.readFile("output"), expectedLog)
	g.writeFile("llamada.toml", config)
	requireNoError(g, g.process.Process.Signal(syscall.SIGHUP))
	testutil.WaitUntil(g, time.Minute, expectedLog, func() bool { return strings.Count(g.readFile("output"), expectedLog) > initialCount })
}

func TestOperatingReloadDropsNoStream(t *testing.T) {
	const reloadedLog, rejectedLog = "was reloaded", "was not reloaded"
	g, engine := startOnFaultyEngine(t, "stall_seconds = 600\n", "")
	initialConfig, initialCount := g.readFile("llamada.toml"), g.scrapeMetrics()["go_goroutines"]
	_, key := g.createAccount(money.Dollar)
	g.sendChat(key, 5, false)
	remoteStreams := g.openStreams(8, newHangBody)
	testutil.WaitUntil(t, time.Minute, "the streams", func() bool { return engine.activeCount.Load() == 8 })
	assertTokenPrice := func(actual httpResult, price money.Amount) {
		t.Helper()
		usage := actual.parseUsage()
		if !usage.Exists() || g.parseAmount(usage.Get("cost")) != price*money.Amount(usage.Get("total_tokens").Int()) {
			t.Errorf("got %d %s, expected a cost of %v per token", actual.status, actual.body, price)
		}
	}

	repricedConfig := strings.ReplaceAll(initialConfig, flatPrice, `price = { input = "3", output = "3" }`+"\n")
	g.reloadConfig(strings.Replace(repricedConfig, "name = 'hosted'", "name = 'renamed'", 1), reloadedLog)
	repricedResult := g.sendChat(key, 5, false)
	assertTokenPrice(repricedResult, 3*tokenPrice)
	if repricedResult.parseUsage().Get("prompt_tokens_details.cached_tokens").Int() == 0 {
		t.Errorf("got %s, expected cached tokens after a price change", repricedResult.body)
	}
	assertTokenPrice(g.sendRequest(t.Context(), key, chatRoute, newFaultBody("renamed", "none", 999)), 3*tokenPrice)
	if actual := g.sendRequest(t.Context(), key, chatRoute, newFaultBody("hosted", "none", 999)); actual.status != http.StatusNotFound {
		t.Errorf("a removed model returned status %d, expected 404", actual.status)
	}

	// The embedded engine is replaced repeatedly while it has active streams.
	groups := []*streamGroup{remoteStreams}
	for i := range 3 {
		embeddedStreams := g.openStreams(4, func(int) string { return newChatBody(1000, true) })
		testutil.WaitUntil(t, time.Minute, "the embedded engine", func() bool {
			return g.scrapeMetrics()[`llamada_engine_running{model="tiny"}`] > 0
		})
		g.reloadConfig(strings.Replace(repricedConfig, "name = 'tiny'", fmt.Sprint("name = 'tiny'\ncache = ", 9000+i), 1), reloadedLog)
		embeddedStreams.clients.Wait()
		groups = append(groups, embeddedStreams)
	}

	g.reloadConfig(initialConfig+"[[model]]\nname = 'free'\nengine = 'openai'\nurls = ['"+engine.URL+"']\n", rejectedLog)
	g.reloadConfig(initialConfig+"misspelt = 1\n", rejectedLog)
	assertTokenPrice(g.sendChat(key, 5, false), 3*tokenPrice)
	unreachableModel := fmt.Sprintf("[[model]]\nname = 'late'\nengine = 'vllm'\nurls = ['http://127.0.0.1:%d']\n", findFreePort())
	g.reloadConfig(initialConfig+unreachableModel+flatPrice, "Waiting for")
	g.reloadConfig("cors_origins = ['*']\n"+initialConfig, "take a restart")
	assertTokenPrice(g.sendChat(key, 5, false), tokenPrice)

	close(engine.resume)
	for _, group := range groups {
		group.waitAndVerify()
	}
	for _, actual := range remoteStreams.results {
		assertTokenPrice(actual, tokenPrice)
	}
	g.waitForGoroutineCount(initialCount)
}

func TestOperatingMetrics(t *testing.T) {
	g, _ := startOnFaultyEngine(t, "", "")
	id, key := g.createAccount(money.Dollar)
	input := g.sendChat(key, 7, false).parseUsage().Get("prompt_tokens").Float()
	cachedTokenCount := g.sendChat(key, 7, true).parseUsage().Get("prompt_tokens_details.cached_tokens").Float()
	g.sendRequest(t.Context(), key, "/v1/models/"+canary, "")
	g.sendRequest(t.Context(), key, chatRoute, newFaultBody(canary, "none", 9))
	const tools = `{"tools": [{"type": "function", "function": {"name": "f"}}], `
	g.sendRequest(t.Context(), key, chatRoute, strings.Replace(newFaultBody("hosted", "call", 999), "{", tools, 1))
	testutil.WaitUntil(t, time.Minute, "the requests to end", func() bool { return g.scrapeMetrics()["llamada_requests_open"] == 0 })
	actual := g.scrapeMetrics()
	for name, expected := range map[string]float64{
		`requests_total{route="/v1/chat/completions",status="404"}`: 1,
		`request_seconds_count{route="/v1/models/{model...}"}`:      1,
		`first_output_seconds_count{model="tiny"}`:                  2,
		`replies_total{ending="length",model="tiny"}`:               2,
		`tokens_total{kind="output",model="tiny"}`:                  14,
		`tokens_total{kind="cached_input",model="tiny"}`:            cachedTokenCount,
		`tokens_total{kind="input",model="tiny"}`:                   2*input - cachedTokenCount,
		`model_up{model="raw"}`:                                     1,
	} {
		if actual["llamada_"+name] != expected || expected == 0 {
			t.Errorf("%s is %v, expected %v", name, actual["llamada_"+name], expected)
		}
	}
	if actual[`llamada_invalid_calls_total{model="hosted"}`] == 0 {
		t.Error("the invalid call was not counted")
	}
	if metricsText := fmt.Sprint(actual); strings.Contains(metricsText, canary) || strings.Contains(metricsText, id) {
		t.Errorf("a metric label contains request text or an account ID: %s", metricsText)
	}
	if actual := g.sendRequest(t.Context(), key, "/metrics", ""); actual.status != http.StatusNotFound {
		t.Errorf("/metrics on the public address returned status %d, expected 404", actual.status)
	}
}

// writeCertificate writes a new self-signed certificate for 127.0.0.1, and returns a client that trusts only that certificate.
func (d *deployment) writeCertificate() *http.Client {
	key := testutil.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
	der := testutil.Must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	d.writeFile("cert.pem", string(certificate))
	d.writeFile("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY",
		Bytes: testutil.Must(x509.MarshalPKCS8PrivateKey(key))})))
	rootCAs := x509.NewCertPool()
	rootCAs.AppendCertsFromPEM(certificate)
	return &http.Client{
		Transport:     &http.Transport{TLSClientConfig: &tls.Config{RootCAs: rootCAs}, ForceAttemptHTTP2: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// A bufferedResponse is a response whose body has been read. StatusCode is 0 if the request failed.
type bufferedResponse struct {
	http.Response
	text string
}

// fetchResponse sends requestLine, which is a method and a URL. headers alternates between a name and a value.
func fetchResponse(client *http.Client, requestLine, body string, headers ...string) bufferedResponse {
	method, url, _ := strings.Cut(requestLine, " ")
	request, _ := http.NewRequest(method, url, strings.NewReader(body))
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := client.Do(request)
	if err != nil {
		return bufferedResponse{text: err.Error()}
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body) // tests also inspect truncated bodies
	return bufferedResponse{*response, string(text)}
}

func TestOperatingTLS(t *testing.T) {
	d := &deployment{T: t, directory: t.TempDir()}
	d.writeConfig("[tls]\ncert = 'cert.pem'\nkey = 'key.pem'\n[log]\njson = true\nrequests = true\n")
	client := d.writeCertificate()
	g := &gatewayProcess{deployment: d, address: fmt.Sprint("127.0.0.1:", findFreePort())}
	g.process = d.newCommand("serve", "--listen", g.address)
	output := testutil.Must(os.Create(filepath.Join(d.directory, "output")))
	defer output.Close()
	g.process.Stderr = output
	requireNoError(t, g.process.Start())
	defer g.stop(os.Kill)
	baseURL := "https://" + g.address
	testutil.WaitUntil(t, time.Minute, "the gateway", func() bool {
		return fetchResponse(client, "GET "+baseURL+"/healthz", "").StatusCode == http.StatusOK
	})

	_, key := d.createAccount(money.Dollar)
	assertStreamSucceeds := func(client *http.Client) {
		t.Helper()
		actual := fetchResponse(client, "POST "+baseURL+chatRoute, newChatBody(300, true), "X-Api-Key", key)
		if actual.ProtoMajor != 2 || !strings.HasSuffix(actual.text, "data: [DONE]\n\n") {
			t.Fatalf("got %s %s, expected a complete HTTP/2 stream", actual.Proto, actual.text)
		}
		testutil.WaitUntil(t, time.Minute, "the request's log entry", func() bool {
			entry := regexp.MustCompile(`(?m)^.*` + actual.Header.Get("X-Request-Id") + `.*$`).FindString(d.readFile("output"))
			return gjson.Get(entry, "status").Int() == http.StatusOK
		})
	}
	assertStreamSucceeds(client)
	renewedClient := d.writeCertificate()
	if fetchResponse(renewedClient, "GET "+baseURL+"/healthz", "").StatusCode != 0 {
		t.Fatal("the client accepted the old certificate, expected a TLS error")
	}
	g.reloadConfig(d.readFile("llamada.toml"), "was reloaded")
	assertStreamSucceeds(renewedClient)
	assertStreamSucceeds(client) // reuses the connection from before the reload
}

func TestOperatingBehindNginx(t *testing.T) {
	g, _ := startOnFaultyEngine(t, "", "")
	client, address := g.writeCertificate(), fmt.Sprint("127.0.0.1:", findFreePort())
	location := regexp.MustCompile("(?s)```nginx\n(.*?)```").FindSubmatch(testutil.Must(os.ReadFile("../docs/operating.md")))[1]
	tempPathConfig := ""
	for _, kind := range []string{"client_body", "proxy", "fastcgi", "uwsgi", "scgi"} {
		tempPathConfig += kind + "_temp_path temporary;\n"
	}
	g.writeFile("nginx.conf", fmt.Sprintf("daemon off; master_process off; pid nginx.pid; events {}\n"+
		"http { access_log off; %s server { listen %s ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem; %s } }",
		tempPathConfig, address, bytes.Replace(location, []byte("127.0.0.1:8080"), []byte(g.address), 1)))
	nginx := exec.CommandContext(t.Context(), "nginx", "-p", g.directory, "-c", "nginx.conf", "-e", "stderr")
	nginx.Stderr = t.Output()
	requireNoError(t, nginx.Start())
	t.Cleanup(func() { _ = nginx.Wait() })
	baseURL := "https://" + address
	testutil.WaitUntil(t, time.Minute, "nginx", func() bool {
		return fetchResponse(client, "GET "+baseURL+"/healthz", "").StatusCode == http.StatusOK
	})

	if home := fetchResponse(client, "GET "+baseURL, ""); !strings.Contains(home.text, baseURL+"/v1") ||
		strings.Contains(home.text, g.address) {
		t.Errorf("expected only the public URL %s in the home page: %s", baseURL, home.text)
	}
	var createdAccount gjson.Result
	for range 12 { // exceeds the sign-up limit for one network
		createdAccount = gjson.Parse(fetchResponse(client, "POST "+baseURL+"/v1/accounts", "").text)
	}
	g.runCLI("account", "credit", createdAccount.Get("account").Str, "1")
	key := createdAccount.Get("key").Str
	signInResponse := fetchResponse(client, "POST "+baseURL+"/signin", "key="+key, "Origin", baseURL, "Content-Type",
		"application/x-www-form-urlencoded")
	if cookies := signInResponse.Cookies(); len(cookies) != 1 || !cookies[0].Secure {
		t.Fatalf("got %d %v, expected one Secure cookie", signInResponse.StatusCode, signInResponse.Header)
	} else if actual := fetchResponse(client, "GET "+baseURL+"/account", "", "Cookie",
		cookies[0].Name+"="+cookies[0].Value); actual.StatusCode != http.StatusOK {
		t.Errorf("a request with the cookie got status %d, expected 200", actual.StatusCode)
	}

	// nginx must accept a 3 MiB body, and must forward the start of a stream while the engine is still blocked.
	body := strings.NewReader(newHangBody(1) + strings.Repeat(" ", 3<<20))
	request := testutil.Must(http.NewRequestWithContext(t.Context(), http.MethodPost, baseURL+chatRoute, body))
	request.Header.Set("X-Api-Key", key)
	response, err := client.Do(request)
	requireNoError(t, err)
	defer response.Body.Close()
	_, err = response.Body.Read(make([]byte, 1))
	if err != nil || response.StatusCode != http.StatusOK || g.scrapeMetrics()["llamada_requests_open"] != 1 {
		t.Errorf("got status %d and error %v, expected the first byte of an open stream", response.StatusCode, err)
	}
}
