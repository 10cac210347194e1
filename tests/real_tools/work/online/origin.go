// Serves the current folder over https on loopback, with server.pem and server.key.
//
//	origin TOKEN
//
// It writes its port to the file `port`, and each request to `log`. Requests for a host called
// private.* must bear TOKEN. In a JSON file, @ORIGIN@ stands for the address that was asked for,
// and @PRIVATE@ for whether that is such a host. The host moved.* redirects to other.*, and
// climbing.* to a path with a disguised `..`.
package main

import (
	"bytes"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/http/cgi"
	"os"
	"path"
	"strings"
)

var notes *log.Logger

func token(r *http.Request) string {
	if _, password, isBasic := r.BasicAuth(); isBasic {
		return password
	}
	return strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
}

func serve(w http.ResponseWriter, r *http.Request) {
	notes.Println(r.Method, r.URL.Path, token(r))
	file := "." + path.Clean(r.URL.Path)
	isPrivate := strings.HasPrefix(r.Host, "private.")
	if strings.HasPrefix(r.Host, "moved.") {
		other := strings.Replace(r.Host, "moved.", "other.", 1)
		http.Redirect(w, r, "https://"+other+r.RequestURI, http.StatusFound)
	} else if strings.HasPrefix(r.Host, "climbing.") {
		http.Redirect(w, r, "https://"+r.Host+"/pub/%2e.%2f"+r.RequestURI[1:], http.StatusFound)
	} else if isPrivate && token(r) != os.Args[1] {
		w.Header().Set("WWW-Authenticate", `Basic realm="private"`)
		w.WriteHeader(http.StatusUnauthorized)
	} else if strings.Contains(file, ".git/") {
		env := []string{"GIT_PROJECT_ROOT=.", "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=anyone"}
		git := cgi.Handler{Path: "/usr/bin/git", Dir: ".", Args: []string{"http-backend"}, Env: env}
		git.ServeHTTP(w, r)
	} else if text, err := os.ReadFile(file); err == nil && bytes.HasPrefix(text, []byte("{")) {
		w.Header().Set("Content-Type", "application/json")
		blanks := strings.NewReplacer("@ORIGIN@", "https://"+r.Host, "@PRIVATE@", fmt.Sprint(isPrivate))
		blanks.WriteString(w, string(text))
	} else {
		http.FileServer(http.Dir(".")).ServeHTTP(w, r)
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	file, err := os.OpenFile("log", os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	check(err)
	notes = log.New(file, "", 0)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	check(os.WriteFile("port", []byte(fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)), 0o644))
	fmt.Println("ready")
	check(http.ServeTLS(listener, http.HandlerFunc(serve), "server.pem", "server.key"))
}
