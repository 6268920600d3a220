#!/bin/sh
# Makes ca.pem, broker.pem and their keys in this folder, for every name and address by which
# devices reach the broker:
#   sh make-certificates.sh gateway.local 192.168.1.20
# An authority that is already here is kept, so devices that trust it need no change.
set -eu
umask 077
: "${1:?give the name or address of the broker}"
names=
for name in "$@"; do
    case $name in
        *:*) names="$names,IP:$name" ;;
        *[!0-9.]*) names="$names,DNS:$name" ;;
        # Older ESP32 libraries compare an address with the DNS names only.
        *) names="$names,IP:$name,DNS:$name" ;;
    esac
done
key="-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"

# Python 3.13 refuses an authority without keyUsage, and a certificate without key identifiers.
[ -e ca.key ] || openssl req -x509 $key -days 7300 -subj "/CN=edgeda authority" \
    -addext "keyUsage=critical,keyCertSign,cRLSign" -keyout ca.key -out ca.pem

cat > broker.ext <<END
basicConstraints=CA:FALSE
keyUsage=critical,digitalSignature
extendedKeyUsage=serverAuth
subjectKeyIdentifier=hash
authorityKeyIdentifier=keyid
subjectAltName=${names#,}
END
openssl req -new $key -subj "/CN=$1" -keyout broker.key -out broker.csr
openssl x509 -req -in broker.csr -days 3650 -CA ca.pem -CAkey ca.key -CAcreateserial \
    -extfile broker.ext -out broker.pem
rm broker.csr broker.ext
chmod 644 ca.pem broker.pem
