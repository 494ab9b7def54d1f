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
        # The plugin "loop" is left out: on a host whose resolver is 127.0.0.1 it would end CoreDNS,
        # and the cluster's own names with it. max_concurrent bounds such a loop.
        forward . /etc/resolv.conf 127.0.0.1:5300 {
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
    # The upstream of last resort fails every query at once. Without it CoreDNS would not start on a
    # host that names no resolver, and queries would hang on one whose link is down.
    .:5300 {
        errors {
            consolidate 1h ".*"
        }
    }
