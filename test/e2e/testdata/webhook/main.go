// Webhook is an admission webhook that denies every request. Its certificate and key are in the variable PEM.
package main

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"os"
)

func deny(w http.ResponseWriter, r *http.Request) {
	var review struct{ Request struct{ UID string } }
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(w, `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview",
		"response":{"uid":%q,"allowed":false,"status":{"message":"the shop says no"}}}`, review.Request.UID)
}

func main() {
	pem := []byte(os.Getenv("PEM"))
	pair, err := tls.X509KeyPair(pem, pem)
	if err != nil {
		log.Fatal(err)
	}
	server := &http.Server{Addr: ":8443", Handler: http.HandlerFunc(deny), TLSConfig: &tls.Config{Certificates: []tls.Certificate{pair}}}
	log.Fatal(server.ListenAndServeTLS("", ""))
}
