# A stand-in for a locked VM of the dnsmasq-based limabean, with each part that
# adoption has to replace.
base: [template:_images/ubuntu-24.04]
containerd: {system: false, user: false}
mountType: 9p
mounts:
- location: ~/.config/limabean/network/old
  mountPoint: /mnt/host/limabean
provision:
- mode: system
  script: |
    #!/bin/sh
    set -e
    cat >/usr/local/sbin/limabean-network <<'SCRIPT'
    #!/bin/sh
    set -e
    conf=/mnt/host/limabean/network.conf
    nft -f - <<RULES
    table inet limabean
    delete table inet limabean
    table inet limabean {
      set dnsmasq { type ipv4_addr; }
      chain output {
        type filter hook output priority 0
        oif lo accept
        ct state established,related accept
        tcp sport 22 accept
        udp dport 67 accept
        meta skuid nobody accept
        ip daddr @dnsmasq accept
        reject
      }
    }
    RULES
    mkdir -p /etc/dnsmasq.d
    {
      printf '%s\n' listen-address=127.0.0.2 bind-interfaces no-resolv 'address=/#/'
      sed -n 's|^allow \(.*\)|server=/\1/192.168.5.3\nnftset=/\1/4#inet#limabean#dnsmasq|p' $conf
    } >/etc/dnsmasq.d/limabean.conf
    systemctl restart dnsmasq
    rm -f /etc/resolv.conf
    echo nameserver 127.0.0.2 >/etc/resolv.conf
    if grep -qx locked $conf; then
      echo '{{.User}} ALL=(ALL:ALL) !ALL' >/etc/sudoers.d/zz-limabean-lock
    fi
    SCRIPT
    chmod +x /usr/local/sbin/limabean-network
    cat >/lib/systemd/system/dnsmasq.service <<UNIT
    [Service]
    Type=forking
    ExecStart=/usr/sbin/dnsmasq --conf-dir=/etc/dnsmasq.d
    [Install]
    WantedBy=multi-user.target
    UNIT
    cat >/etc/systemd/system/limabean-network.service <<UNIT
    [Service]
    Type=oneshot
    RemainAfterExit=yes
    ExecStart=/usr/local/sbin/limabean-network
    [Install]
    WantedBy=multi-user.target
    UNIT
    systemctl enable dnsmasq limabean-network
    systemctl start limabean-network
