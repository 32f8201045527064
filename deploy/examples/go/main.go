// A net/http middleware that asks ration, on the Connect client. From this folder:
//
//	go generate && go run .
//
// PORT, RATION_URL, RATION_TOKEN and FAIL_OPEN=1 change what it does.
package main

//go:generate protoc -I ../../../proto --go_out=. --go_opt=Mration/v1/ration.proto=ration/v1 ration/v1/ration.proto

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"
	"time"

	"connectrpc.com/connect"

	rationv1 "example/ration/v1"
)

const deadline = time.Second

var (
	service  = cmp.Or(os.Getenv("RATION_URL"), "http://127.0.0.1:8470") + "/ration.v1.RateLimiter/"
	consume  = connect.NewClient[rationv1.Call, rationv1.Decision](http.DefaultClient, service+"Consume")
	settle   = connect.NewClient[rationv1.Settlement, rationv1.Settled](http.DefaultClient, service+"Settle")
	failOpen = os.Getenv("FAIL_OPEN") == "1"
)

// A limitedHandler learns who calls, and puts the request's true cost into cost.
type limitedHandler func(w http.ResponseWriter, r *http.Request, holder string, cost map[string]uint64)

// The deadline is its own, so that a client who hangs up cannot keep a slot or cancel a charge.
func ask[In, Out any](client *connect.Client[In, Out], message *In) (*Out, error) {
	ctx, cancel := context.WithTimeout(context.Background(), deadline)
	defer cancel()
	request := connect.NewRequest(message)
	request.Header().Set("Authorization", "Bearer "+os.Getenv("RATION_TOKEN"))
	response, err := client.CallUnary(ctx, request)
	if err != nil {
		log.Printf("ration: %q", err)
		return nil, err
	}
	return response.Msg, nil
}

func limited(next limitedHandler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		cost := map[string]uint64{}
		// Protobuf takes only UTF-8, and a header can hold any bytes.
		key := strings.ToValidUTF8(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), "?")
		decision, err := ask(consume, &rationv1.Call{
			ApiKey: key, Ip: r.RemoteAddr, Method: r.Method, Path: r.URL.EscapedPath(),
		})
		if err != nil {
			// Only an outage may fail open. A client could cause any other error on purpose.
			code := connect.CodeOf(err)
			if failOpen && (code == connect.CodeUnavailable || code == connect.CodeDeadlineExceeded) {
				next(w, r, "", cost)
			} else if code == connect.CodeInvalidArgument {
				w.WriteHeader(http.StatusBadRequest)
			} else {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
			return
		}
		for _, header := range decision.Headers {
			w.Header().Set(header.Name, header.Value)
		}
		if decision.Outcome != rationv1.Decision_ALLOWED {
			w.WriteHeader(int(decision.Status))
			io.WriteString(w, decision.Body)
			return
		}
		if decision.Receipt != "" {
			defer ask(settle, &rationv1.Settlement{Receipt: decision.Receipt, Cost: cost})
		}
		next(w, r, decision.Holder, cost)
	}
}

func hello(w http.ResponseWriter, _ *http.Request, holder string, cost map[string]uint64) {
	cost["tokens"] = 12
	w.Header().Set("Content-Type", "text/plain")
	fmt.Fprintf(w, "Hello, %s.\n", holder)
}

func main() {
	log.Fatal(http.ListenAndServe("127.0.0.1:"+cmp.Or(os.Getenv("PORT"), "3000"), limited(hello)))
}
