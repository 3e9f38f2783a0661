package node

import (
	"net/http"
	"time"
)

// Router serves routes of an agent that package node does not have, such as those of package transfer.
type Router interface {
	// Routes returns a function for each pattern of http.ServeMux. An error that one returns is
	// answered as the agent's own are or, if it has written already, breaks the connection.
	Routes() map[string]func(http.ResponseWriter, *http.Request) error
}

func withRouter(mux *http.ServeMux, router Router) *http.ServeMux {
	if router == nil {
		return mux
	}
	for pattern, serve := range router.Routes() {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			allowStalls(r.Context())
			_ = http.NewResponseController(w).SetReadDeadline(time.Time{}) // it fails only if the next read will
			watched := &watchedWriter{ResponseWriter: w}
			err := serve(watched, r)
			switch {
			case err != nil && watched.written:
				panic(http.ErrAbortHandler) // or the client would take a part for the whole
			case err != nil:
				answer(w, struct{}{}, err)
			}
		})
	}
	return mux
}

type watchedWriter struct {
	http.ResponseWriter
	written bool
}

func (w *watchedWriter) Write(data []byte) (int, error) {
	w.written = true
	return w.ResponseWriter.Write(data)
}
