# Makes a CA, ca.pem, and has it sign server.pem for every host directly below example.com.
new=(openssl req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2)
"${new[@]}" -subj '/CN=Test CA' -keyout ca.key -out ca.pem \
    -addext basicConstraints=critical,CA:true -addext keyUsage=critical,keyCertSign
"${new[@]}" -subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
    -addext 'subjectAltName=DNS:*.example.com' -addext extendedKeyUsage=serverAuth
