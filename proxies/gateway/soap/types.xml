<!-- The parts of each standard's messages that the gateway reads and writes. -->
<wsdl:types>
  <schema xmlns="http://www.w3.org/2001/XMLSchema" elementFormDefault="qualified"
          targetNamespace="http://www.w3.org/2005/08/addressing">
    <complexType name="Elements"><sequence>
      <any minOccurs="0" maxOccurs="unbounded" processContents="lax"/>
    </sequence></complexType>
    <complexType name="EndpointReferenceType"><sequence>
      <element name="Address" type="anyURI"/>
      <element name="ReferenceParameters" type="wsa:Elements" minOccurs="0"/>
      <element name="Metadata" type="wsa:Elements" minOccurs="0"/>
    </sequence></complexType>
  </schema>
  <schema xmlns="http://www.w3.org/2001/XMLSchema" elementFormDefault="qualified"
          targetNamespace="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
    <element name="RDF">
      <complexType><sequence>
        <any minOccurs="0" maxOccurs="unbounded" processContents="lax"/>
      </sequence></complexType>
    </element>
  </schema>
  <schema xmlns="http://www.w3.org/2001/XMLSchema" elementFormDefault="qualified"
          targetNamespace="http://docs.oasis-open.org/wsn/b-2">
    <import namespace="http://www.w3.org/2005/08/addressing"/>
    <complexType name="Query"><simpleContent>
      <extension base="string"><attribute name="Dialect" type="anyURI" use="required"/></extension>
    </simpleContent></complexType>
    <complexType name="NotificationMessageHolderType"><sequence>
      <element name="SubscriptionReference" type="wsa:EndpointReferenceType" minOccurs="0"/>
      <element name="ProducerReference" type="wsa:EndpointReferenceType" minOccurs="0"/>
      <element name="Message">
        <complexType><sequence>
          <any processContents="skip"/>
        </sequence></complexType>
      </element>
    </sequence></complexType>
    <element name="Notify">
      <complexType><sequence>
        <element name="NotificationMessage" type="wsnt:NotificationMessageHolderType" maxOccurs="unbounded"/>
      </sequence></complexType>
    </element>
    <element name="Subscribe">
      <complexType><sequence>
        <element name="ConsumerReference" type="wsa:EndpointReferenceType"/>
        <element name="Filter" minOccurs="0">
          <complexType><sequence>
            <element name="MessageContent" type="wsnt:Query"/>
          </sequence></complexType>
        </element>
        <element name="InitialTerminationTime" type="string" minOccurs="0" nillable="true"/>
        <element name="SubscriptionPolicy" type="wsa:Elements" minOccurs="0"/>
      </sequence></complexType>
    </element>
    <element name="SubscribeResponse">
      <complexType><sequence>
        <element name="SubscriptionReference" type="wsa:EndpointReferenceType"/>
        <element name="CurrentTime" type="dateTime"/>
        <element name="TerminationTime" type="dateTime" nillable="true"/>
      </sequence></complexType>
    </element>
    <element name="Renew">
      <complexType><sequence>
        <element name="TerminationTime" type="string" nillable="true"/>
      </sequence></complexType>
    </element>
    <element name="RenewResponse">
      <complexType><sequence>
        <element name="TerminationTime" type="dateTime" nillable="true"/>
        <element name="CurrentTime" type="dateTime"/>
      </sequence></complexType>
    </element>
    <element name="Unsubscribe"><complexType/></element>
    <element name="UnsubscribeResponse"><complexType/></element>
    <element name="CreatePullPoint"><complexType/></element>
    <element name="CreatePullPointResponse">
      <complexType><sequence>
        <element name="PullPoint" type="wsa:EndpointReferenceType"/>
      </sequence></complexType>
    </element>
    <element name="GetMessages">
      <complexType><sequence>
        <element name="MaximumNumber" type="nonNegativeInteger" minOccurs="0"/>
      </sequence></complexType>
    </element>
    <element name="GetMessagesResponse">
      <complexType><sequence>
        <element name="NotificationMessage" type="wsnt:NotificationMessageHolderType" minOccurs="0" maxOccurs="unbounded"/>
      </sequence></complexType>
    </element>
    <element name="DestroyPullPoint"><complexType/></element>
    <element name="DestroyPullPointResponse"><complexType/></element>
  </schema>
  <schema xmlns="http://www.w3.org/2001/XMLSchema" elementFormDefault="qualified"
          targetNamespace="http://www.w3.org/2011/03/ws-evt">
    <import namespace="http://www.w3.org/2005/08/addressing"/>
    <complexType name="Query"><simpleContent>
      <extension base="string"><attribute name="Dialect" type="anyURI" use="required"/></extension>
    </simpleContent></complexType>
    <element name="Subscribe">
      <complexType><sequence>
        <element name="Delivery">
          <complexType><sequence>
            <element name="NotifyTo" type="wsa:EndpointReferenceType"/>
          </sequence></complexType>
        </element>
        <element name="Expires" type="string" minOccurs="0"/>
        <element name="Filter" type="wse:Query" minOccurs="0"/>
      </sequence></complexType>
    </element>
    <element name="SubscribeResponse">
      <complexType><sequence>
        <element name="SubscriptionManager" type="wsa:EndpointReferenceType"/>
        <element name="GrantedExpires" type="string"/>
      </sequence></complexType>
    </element>
    <element name="Renew">
      <complexType><sequence>
        <element name="Expires" type="string" minOccurs="0"/>
      </sequence></complexType>
    </element>
    <element name="RenewResponse">
      <complexType><sequence>
        <element name="GrantedExpires" type="string"/>
      </sequence></complexType>
    </element>
    <element name="GetStatus"><complexType/></element>
    <element name="GetStatusResponse">
      <complexType><sequence>
        <element name="GrantedExpires" type="string"/>
      </sequence></complexType>
    </element>
    <element name="Unsubscribe"><complexType/></element>
    <element name="UnsubscribeResponse"><complexType/></element>
  </schema>
</wsdl:types>
