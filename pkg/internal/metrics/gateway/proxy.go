package gateway

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"net/http"
	"time"

	"k8s.io/klog/v2"
)

// proxy is an HTTPS proxy that answers in place of the kubelet that a client connects to. It ignores the path, which a
// node can choose by an annotation.
type proxy struct {
	ca        tls.Certificate
	metricsOf func(ctx context.Context, node string) []byte
}

func (p *proxy) serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{Handler: p, ReadHeaderTimeout: 10 * time.Second}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}

func (p *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	node, _, err := net.SplitHostPort(r.Host)
	if r.Method != http.MethodConnect || err != nil {
		http.Error(w, "expected CONNECT NODE:PORT", http.StatusBadRequest)
		return
	}
	certificate, err := p.certificateFor(node)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		klog.ErrorS(err, "Cannot take over the connection", "node", node)
		return
	}
	defer conn.Close()
	if _, err := io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n"); err == nil {
		p.answer(r.Context(), tls.Server(conn, &tls.Config{Certificates: []tls.Certificate{certificate}}), node)
	}
}

// answer serves requests until the client closes the connection.
func (p *proxy) answer(ctx context.Context, conn net.Conn, node string) {
	for requests := bufio.NewReader(conn); ; {
		if _, err := http.ReadRequest(requests); err != nil {
			return
		}
		data := p.metricsOf(ctx, node)
		response := http.Response{StatusCode: http.StatusOK, ProtoMajor: 1, ProtoMinor: 1, ContentLength: int64(len(data)), Body: io.NopCloser(bytes.NewReader(data))}
		if response.Write(conn) != nil {
			return
		}
	}
}

// certificateFor issues a serving certificate for a node's name. It reuses the CA's key pair: a separate key would be
// no safer, because the same process would hold both.
func (p *proxy) certificateFor(node string) (tls.Certificate, error) {
	ca := p.ca.Leaf
	template := &x509.Certificate{NotBefore: ca.NotBefore, NotAfter: ca.NotAfter, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}
	if ip := net.ParseIP(node); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{node}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, ca, ca.PublicKey, p.ca.PrivateKey)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: p.ca.PrivateKey}, err
}
