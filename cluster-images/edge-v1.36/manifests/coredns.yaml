apiVersion: v1
kind: ConfigMap
metadata:
  name: coredns
  namespace: kube-system
data:
  Corefile: |
    .:53 {
        errors {
            consolidate 5m ".*"
        }
        ready
        kubernetes {$DNS_DOMAIN} in-addr.arpa ip6.arpa {
            endpoint http://127.0.0.1:7444
            pods insecure
            fallthrough in-addr.arpa ip6.arpa
            ttl 30
        }
        # The container "relay" forwards port 5301, and each loopback address in resolv.conf, to the
        # host's current resolvers. The plugin "loop" is left out: a forwarding loop would stop CoreDNS,
        # and cluster names with it. max_concurrent limits such a loop.
        forward . /etc/resolv.conf 127.0.0.1:5301 127.0.0.1:5300 {
            policy sequential
            max_concurrent 256
        }
        cache 30 {
            disable success {$DNS_DOMAIN}
            disable denial {$DNS_DOMAIN}
        }
        reload
        loadbalance
    }
    # The upstream of last resort fails every query at once. Without it queries would hang on a
    # host whose link is down.
    .:5300 {
        errors {
            consolidate 1h ".*"
        }
    }
