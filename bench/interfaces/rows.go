package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/llamada/llamada"
	"github.com/llamada/llamada/agent"
	"github.com/llamada/llamada/client"
)

// A workload is a conversation, and the salt of its large part.
type workload struct {
	name string
	conversation
	salt string
}

func newToolsWorkload(source *corpus, toolCount int) workload {
	return workload{fmt.Sprint(toolCount, " tools"), newConversation(source, toolCount, 0, 0, 0), toolSalt}
}

func newHistoryWorkload(source *corpus, kilobytes, stepCount int) workload {
	return workload{fmt.Sprintf("%d kB in %d steps", kilobytes, stepCount),
		newConversation(source, 15, stepCount, 50, kilobytes*1000/stepCount-50), historySalt}
}

func newArgumentWorkload(source *corpus, kilobytes int) workload {
	return workload{fmt.Sprintf("%d kB argument in", kilobytes), newConversation(source, 1, 1, kilobytes*1000, 10), historySalt}
}

// measureColdAndWarm measures a streamed request twice: with its large part uncached, and cached.
func (h *harness) measureColdAndWarm(prefix string, a api, w workload) {
	body := a.buildBody(w.conversation, true)
	h.measureRequest(prefix+", "+w.name+", first", a.streamRoute, body, a.callMarker, w.salt)
	h.measureRequest(prefix+", "+w.name+", next", a.streamRoute, body, a.callMarker)
}

func measureAPIs(source *corpus) {
	h := newHarness(families[0])
	defer h.close()
	smallWorkload, longWorkload := newToolsWorkload(source, 15), newHistoryWorkload(source, 2000, 2000)
	for _, a := range apis {
		for _, w := range []workload{newToolsWorkload(source, 1), smallWorkload, newToolsWorkload(source, 500),
			newHistoryWorkload(source, 1, 1), longWorkload, newArgumentWorkload(source, 1000)} {
			h.measureColdAndWarm(a.name, a, w)
		}
		h.measureRequest(a.name+", "+smallWorkload.name+", next, whole", a.unaryRoute,
			a.buildBody(smallWorkload.conversation, false), a.callMarker)
		if a.countRoute != "" {
			h.measureRequest(a.name+", count, "+smallWorkload.name+", next", a.countRoute,
				a.buildBody(smallWorkload.conversation, false), "okens")
			h.measureRequest(a.name+", count, "+longWorkload.name+", first", a.countRoute,
				a.buildBody(longWorkload.conversation, false), "okens", longWorkload.salt)
		}
	}
	for _, w := range []workload{
		newToolsWorkload(source, 50), newHistoryWorkload(source, 20, 20), newHistoryWorkload(source, 200,
			200), newHistoryWorkload(source, 200, 4), newHistoryWorkload(source, 2000, 4),
	} {
		h.measureColdAndWarm(apis[0].name, apis[0], w)
	}
	for _, kilobytes := range []int{100, 1000} {
		h.setEngineOutput(source.readBytes(kilobytes * 1000))
		for _, a := range apis {
			name := fmt.Sprintf("%s, %d kB argument out", a.name, kilobytes)
			h.measureRequest(name, a.streamRoute, a.buildBody(smallWorkload.conversation, true), a.callMarker)
			h.measureRequest(name+", whole", a.unaryRoute, a.buildBody(smallWorkload.conversation, false), a.callMarker)
		}
	}
}

func measureFamilies(source *corpus) {
	chatAPI := apis[0]
	for _, m := range families[1:] {
		h := newHarness(m)
		smallBody := chatAPI.buildBody(newToolsWorkload(source, 15).conversation, true)
		h.measureRequest(m.name+", 15 tools, next", chatAPI.streamRoute, smallBody, chatAPI.callMarker)
		for _, w := range []workload{newToolsWorkload(source, 500), newHistoryWorkload(source, 200, 200),
			newHistoryWorkload(source, 2000, 2000), newArgumentWorkload(source, 1000)} {
			h.measureColdAndWarm(m.name, chatAPI, w)
		}
		h.setEngineOutput(source.readBytes(1_000_000))
		h.measureRequest(m.name+", 1000 kB argument out", chatAPI.streamRoute, smallBody, chatAPI.callMarker)
		h.close()
	}
}

// measureAgent measures whole runs, in which each step's result has 1 kB.
func measureAgent(source *corpus) {
	h := newHarness(families[0])
	defer h.close()
	type input struct {
		Text string `json:"text"`
	}
	saveTool := agent.Func(toolName, "Saves a note.", func(context.Context, input) (string, error) { return source.readBytes(1000), nil })
	for i, m := range []llamada.Model{h.pipeline, &client.Client{BaseURL: h.gateway.URL + "/v1"}} {
		for _, stepCount := range []int{20, 200} {
			a := &agent.Agent{Model: m, Tools: []agent.Tool{saveTool}, MaxSteps: stepCount}
			measureRow(fmt.Sprintf("Agent, %s, %d steps", []string{"in process", "through client"}[i], stepCount), func() func() {
				return func() {
					request := &llamada.Request{Messages: []llamada.Message{agent.User(question)}}
					reply := must(llamada.Collect(a.Stream(context.Background(), request)))
					if len(reply.Message.Parts) != 2*stepCount {
						log.Fatalf("a run of %d steps has %d parts, expected %d", stepCount, len(reply.Message.Parts), 2*stepCount)
					}
				}
			})
		}
	}
}

// measureStartUp measures the time from process start until the server is ready.
func measureStartUp() {
	directory := must(os.MkdirTemp("", "interfaces"))
	defer os.RemoveAll(directory)
	engine := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("{}")) }))
	defer engine.Close()
	for _, m := range families {
		config := fmt.Sprintf("listen = '127.0.0.1:0'\ndata = 'data'\n"+
			"[[model]]\nname = 'm'\nsource = %q\nengine = 'vllm'\ncontext = 32768\nurls = [%q]\n",
			filepath.Join(*modelsDirectory, m.directory), engine.URL)
		exitOnError(os.WriteFile(filepath.Join(directory, "llamada.toml"), []byte(config), 0o600))
		reportRow("Start-up, "+m.name+" (MB at the peak)",
			func() runCost { return measureOneStartUp(filepath.Join(directory, "llamada.toml")) })
	}
}

func measureOneStartUp(config string) runCost {
	cmd := exec.Command(*binaryPath, "serve", "--config", config)
	lines := bufio.NewScanner(must(cmd.StdoutPipe()))
	start := time.Now()
	exitOnError(cmd.Start())
	for !strings.HasPrefix(lines.Text(), "curl ") {
		if !lines.Scan() {
			log.Fatal("llamada serve ended before it was ready")
		}
	}
	c := runCost{wallTime: time.Since(start)}
	_, peakMemoryText, _ := strings.Cut(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid)))), "VmHWM:")
	must(fmt.Sscan(peakMemoryText, &c.byteCount))
	exitOnError(cmd.Process.Signal(os.Interrupt))
	exitOnError(cmd.Wait())
	c.cpuTime, c.byteCount = cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime(), c.byteCount<<10
	return c
}
