// Serves the current folder on loopback for as long as a command runs.
//
//	serve COMMAND...
//
// The command finds the addresses in HTTP and HTTPS, and the file of the test CA in CA.
package main

import (
	"encoding/pem"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
)

// serve answers git's smart protocol, and any other request with a file.
func serve(w http.ResponseWriter, r *http.Request) {
	folder, last := path.Split(path.Clean(r.URL.Path))
	service := r.URL.Query().Get("service")
	switch {
	case isService(service):
		w.Header().Set("Content-Type", "application/x-"+service+"-advertisement")
		greeting := "# service=" + service + "\n"
		fmt.Fprintf(w, "%04x%s0000", len(greeting)+4, greeting)
		git(w, r, service, "--advertise-refs", "."+strings.TrimSuffix(folder, "info/"))
	case isService(last):
		w.Header().Set("Content-Type", "application/x-"+last+"-result")
		git(w, r, last, "."+folder)
	default:
		http.FileServer(http.Dir(".")).ServeHTTP(w, r)
	}
}

func isService(name string) bool {
	return name == "git-upload-pack" || name == "git-receive-pack"
}

func git(w http.ResponseWriter, r *http.Request, service string, args ...string) {
	words := []string{strings.TrimPrefix(service, "git-"), "--stateless-rpc"}
	command := exec.Command("git", append(words, args...)...)
	command.Stdin, command.Stderr = r.Body, os.Stderr
	// The first byte of an answer would close the request's body.
	answer, err := command.Output()
	check(err)
	w.Write(answer)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	plain := httptest.NewServer(http.HandlerFunc(serve))
	secure := httptest.NewTLSServer(http.HandlerFunc(serve))
	ca, err := filepath.Abs("ca.pem")
	check(err)
	block := pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw}
	check(os.WriteFile(ca, pem.EncodeToMemory(&block), 0o644))

	command := exec.Command(os.Args[1], os.Args[2:]...)
	command.Env = append(os.Environ(), "HTTP="+plain.URL, "HTTPS="+secure.URL, "CA="+ca)
	command.Stdout, command.Stderr = os.Stdout, os.Stderr
	check(command.Run())
}
