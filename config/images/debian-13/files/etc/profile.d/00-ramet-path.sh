# A login shell has the PATH of `ramet exec`, which /etc/profile has just replaced.
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
