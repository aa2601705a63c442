package server

import (
	"cmp"
	"net"
	"net/http"
	"time"
)

// Timeouts for clients.
const (
	headerTimeout  = 30 * time.Second
	requestTimeout = time.Minute // to send headers and body
	writeTimeout   = time.Minute // to read the next part of a response
	idleTimeout    = 5 * time.Minute
)

const maxHeaderBytes = 64 << 10

// NewHTTPServer returns an HTTP server that enforces the timeouts and the connection limit.
func (s *Server) NewHTTPServer() *http.Server {
	tracker := &connectionTracker{maxWeight: cmp.Or(s.Limits.MaxConnections, 16384), byConn: map[net.Conn]*connection{}}
	return &http.Server{
		Handler:           s,
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       requestTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          NewConnectionLog(s.log),
		ConnContext:       tracker.trackConnection,
		ConnState:         tracker.handleStateChange,
		HTTP2: &http.HTTP2Config{
			WriteByteTimeout: writeTimeout, // a stream's deadline only queues a reset frame, behind the stalled write
			MaxReadFrameSize: 16 << 10,     // each connection keeps a buffer of this size
		},
	}
}

// A statusRecorder records the response's status, and sets a deadline for each write.
type statusRecorder struct {
	http.ResponseWriter
	controller http.ResponseController
	status     int
}

func (r *statusRecorder) WriteHeader(status int) {
	r.prepareWrite(status)
	r.ResponseWriter.WriteHeader(status)
}

func (r *statusRecorder) Write(data []byte) (int, error) {
	r.prepareWrite(http.StatusOK)
	return r.ResponseWriter.Write(data)
}

func (r *statusRecorder) prepareWrite(status int) {
	r.status = cmp.Or(r.status, status)
	_ = r.controller.SetWriteDeadline(time.Now().Add(writeTimeout)) // fails if the writer does not support deadlines
}

// Unwrap returns the underlying writer, for [http.ResponseController].
func (r *statusRecorder) Unwrap() http.ResponseWriter { return r.ResponseWriter }
